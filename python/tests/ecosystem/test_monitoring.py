"""The metrics page, the collector, instruments, alerts and dashboard, by their real consumers."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader, Sum
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from tripword import Breaker, Limits, ManualClock, Registry, collect_metrics, prometheus_text
from tripword.opentelemetry import instrument
from tripword.prometheus import Collector

HERE = Path(__file__).parent
DOCS = HERE.parents[2] / "docs"
ODD_NAMES = ['say "hi"', "back\\slash\\n", "two\nlines", "{a=b},", "ünï 🔌", " "]


def promtool(*arguments, page=None):
    subprocess.run(["promtool", *arguments], input=page, encoding="utf-8", check=True)


def parse(page):
    families = text_string_to_metric_families(page)
    samples = [sample for family in families for sample in family.samples]
    return {(it.name, frozenset(it.labels.items())): it.value for it in samples}


def text(*sources):
    return lambda: parse(prometheus_text(*sources))


def collector_page(*sources):
    registry = CollectorRegistry()
    registry.register(Collector(*sources))
    return lambda: generate_latest(registry).decode()


def collector(*sources):
    page = collector_page(*sources)
    return lambda: parse(page())


def opentelemetry(*sources):
    reader = InMemoryMetricReader()
    instrument(*sources, meter_provider=MeterProvider([reader], shutdown_on_exit=False))

    def read():
        [resource] = reader.get_metrics_data().resource_metrics
        [scope] = resource.scope_metrics
        return {
            (
                metric.name + "_total" * isinstance(metric.data, Sum),
                frozenset(point.attributes.items()),
            ): point.value
            for metric in scope.metrics
            for point in metric.data.data_points
        }

    return read


exporters = pytest.mark.parametrize("export", [text, collector, opentelemetry])


@pytest.fixture
def sources():
    limits = Limits(name="pool", max_requests=1)
    supplier = Breaker("supplier", consecutive_failures=1, limits=limits, clock=ManualClock())
    with supplier.acquire():
        assert supplier.try_acquire() is None
    supplier.acquire().failure()
    assert supplier.try_acquire() is None
    hosts = Registry()
    for name in ODD_NAMES:
        hosts[name].acquire().success()
    return supplier, hosts, Limits(name="alone", max_retries=3)


def test_a_page_is_the_same_with_and_without_a_name_that_is_not_ascii():
    hosts = Registry()
    for calls in (0, 7, 1234):
        for _ in range(calls):
            hosts[f'say "{calls}"'].acquire().success()
    hosts["forced"].force_open()
    mixed = prometheus_text(hosts, Breaker("ünï")).splitlines()
    assert prometheus_text(hosts).splitlines() == [line for line in mixed if "ünï" not in line]


@exporters
def test_every_exporter_gives_the_hosts_totals(export, tmp_path):
    supplier = Breaker("supplier", scope="host", store=tmp_path)
    read = export(supplier)
    worker = "Breaker('supplier', scope='host', store=sys.argv[1]).acquire().success()"
    program = f"import sys; from tripword import Breaker; {worker}"
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
    supplier.acquire().success()
    assert sum(value for (name, _), value in read().items() if name == "tripword_calls_total") == 2


def test_promtool_accepts_both_pages(sources):
    promtool("check", "metrics", page=prometheus_text(*sources))
    promtool("check", "metrics", page=collector_page(*sources)())


@exporters
def test_every_exporter_has_the_cores_samples_at_each_scrape(export, sources):
    read = export(*sources)
    for _ in range(2):
        sources[1]["late"].acquire().failure()
        assert read() == {
            (family.name, frozenset(zip(family.labels, labels, strict=True))): value
            for family in collect_metrics(*sources)
            for labels, value in family.samples
        }
    samples = read()
    assert {dict(labels).get("breaker") for _, labels in samples} > set(ODD_NAMES)
    refused = {
        dict(labels)["breaker"]: value
        for (name, labels), value in samples.items()
        if name == "tripword_refused_calls_total" and value
    }
    assert refused == {"supplier": 2}


@exporters
def test_an_evicted_breaker_leaves_no_series(export):
    hosts = Registry(max_breakers=1)
    read = export(hosts)
    for name in ("first", "second"):
        hosts[name].acquire().success()
        assert {dict(labels)["breaker"] for _, labels in read()} == {name}


@pytest.mark.parametrize("export", [Collector, instrument])
def test_a_wrong_source_is_refused_at_once(export):
    with pytest.raises(TypeError, match="Breaker"):
        export("supplier")


def test_a_second_collector_is_refused_since_it_would_repeat_the_families():
    registry = CollectorRegistry()
    registry.register(Collector(Breaker("a")))
    with pytest.raises(ValueError, match="tripword_"):
        registry.register(Collector(Breaker("b")))


def test_the_alert_rules_fire_when_they_should():
    promtool("check", "rules", DOCS / "alerts.yml")
    promtool("test", "rules", HERE / "alerts_test.yml")


def test_the_alert_rules_select_series_that_exist(sources):
    shared = Breaker("alerts", scope="fleet", store=os.environ["TRIPWORD_TEST_VALKEY"])
    page = prometheus_text(*sources, shared)
    rules = (DOCS / "alerts.yml").read_text()
    selectors = re.findall(r"(tripword_\w+)(?:\{(.*?)\})?", rules)
    assert selectors
    for name, matchers in selectors:
        assert f"\n{name}{{" in page
        for label, values in re.findall(r'(\w+)=~?"(.*?)"', matchers):
            for value in values.split("|"):
                assert re.search(rf'^{name}{{.*{label}="{value}"', page, re.MULTILINE)


def test_every_query_of_the_dashboard_finds_series(sources, tmp_path):
    series = []
    for family in collect_metrics(*sources):
        # A gauge that is not in force has no sample.
        for values in [labels for labels, _ in family.samples] or [family.labels]:
            labels = zip(("job", *family.labels), ("shop", *values), strict=True)
            matchers = ",".join(f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in labels)
            series.append({"series": f"{family.name}{{{matchers}}}", "values": "1+1x5"})

    def has_a_result(query):
        for name, value in {"$job": "shop", "$breaker": ".*", "$__rate_interval": "4m"}.items():
            query = query.replace(name, value)
        one = [{"labels": "{}", "value": 1}]
        return {"expr": f"group({query})", "eval_time": "5m", "exp_samples": one}

    panels = json.loads((DOCS / "dashboard.json").read_text())["panels"]
    queries = [has_a_result(target["expr"]) for panel in panels for target in panel["targets"]]
    assert queries
    test = {"interval": "1m", "input_series": series, "promql_expr_test": queries}
    (tmp_path / "test.yml").write_text(json.dumps({"tests": [test]}, ensure_ascii=False), "utf-8")
    promtool("test", "rules", tmp_path / "test.yml")


def test_the_manual_lists_every_metric():
    listed = re.findall(r"^\| `(tripword_\w+)` \|", (DOCS / "operations.md").read_text(), re.M)
    assert listed == [family.name for family in collect_metrics()]
