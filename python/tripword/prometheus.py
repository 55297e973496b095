"""A collector for prometheus_client."""

from __future__ import annotations

from collections.abc import Iterator

from prometheus_client import registry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, Sample

from . import Breaker, Limits, Pool, Registry, collect_metrics

__all__ = ["Collector"]


class Collector(registry.Collector):
    """The metrics of breakers, registries and limits, read at each scrape.

    Register one collector with all of them: ``REGISTRY.register(Collector(supplier, hosts))``.
    """

    def __init__(self, *sources: Breaker | Registry | Pool | Limits) -> None:
        collect_metrics(*sources)  # A wrong source is refused here, and not at the first scrape.
        self._sources = sources

    def describe(self) -> Iterator[Metric]:
        return _metrics()

    def collect(self) -> Iterator[Metric]:
        return _metrics(*self._sources)


def _metrics(*sources: Breaker | Registry | Pool | Limits) -> Iterator[Metric]:
    for family in collect_metrics(*sources):
        name, keys = family.name, family.labels
        kind = CounterMetricFamily if family.kind == "counter" else GaugeMetricFamily
        metric = kind(name, family.help, labels=keys)
        # Not `add_metric`, which would take the time to convert each label to text again.
        metric.samples = [
            Sample(name, dict(zip(keys, labels, strict=True)), value)
            for labels, value in family.samples
        ]
        yield metric
