"""A collector for prometheus_client."""

from __future__ import annotations

from collections.abc import Iterator

from prometheus_client import registry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from . import Breaker, Limits, Registry, collect_metrics

__all__ = ["Collector"]


class Collector(registry.Collector):
    """The metrics of breakers, registries and limits, read at each scrape.

    Register one collector with all of them: ``REGISTRY.register(Collector(supplier, hosts))``.
    """

    def __init__(self, *sources: Breaker | Registry | Limits) -> None:
        collect_metrics(*sources)  # A wrong source is refused here, and not at the first scrape.
        self._sources = sources

    def describe(self) -> Iterator[Metric]:
        return _metrics()

    def collect(self) -> Iterator[Metric]:
        return _metrics(*self._sources)


def _metrics(*sources: Breaker | Registry | Limits) -> Iterator[Metric]:
    for family in collect_metrics(*sources):
        kind = CounterMetricFamily if family.kind == "counter" else GaugeMetricFamily
        metric = kind(family.name, family.help, labels=family.labels)
        for labels, value in family.samples:
            metric.add_metric(labels, value)
        yield metric
