"""Instruments for OpenTelemetry."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation, get_meter

from . import Breaker, Limits, MetricFamily, Pool, Registry, __version__, collect_metrics

__all__ = ["instrument"]


def instrument(
    *sources: Breaker | Registry | Pool | Limits, meter_provider: MeterProvider | None = None
) -> None:
    """Publishes the metrics of breakers, registries and limits as observable instruments.

    Call it once for a provider, with all of them. The default provider is the global one.
    Counters are named without ``_total``, which a Prometheus exporter puts back.
    """
    meter = get_meter("tripword", __version__, meter_provider)
    unread: dict[str, MetricFamily] = {}

    def observe(name: str, _: CallbackOptions) -> Iterable[Observation]:
        # The first instrument of a collection scrapes for them all.
        family = unread.pop(name, None)
        if family is None:
            scraped = {family.name: family for family in collect_metrics(*sources)}
            family = scraped.pop(name)
            unread.update(scraped)
        names = family.labels
        for labels, value in family.samples:
            yield Observation(value, dict(zip(names, labels, strict=True)))

    for family in collect_metrics(*sources):
        name, callbacks = family.name.removesuffix("_total"), [partial(observe, family.name)]
        unit = "s" if name.endswith("_seconds") else ""
        if family.kind == "counter":
            meter.create_observable_counter(name, callbacks, unit, family.help)
        else:
            meter.create_observable_gauge(name, callbacks, unit, family.help)
