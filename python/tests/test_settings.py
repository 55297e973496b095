"""Settings, listeners, logs, metrics and the package itself."""

import signal
import sys
import time
from datetime import timedelta

import pytest
from support import PATIENCE, Down, down, run_python, trip

import tripword
from tripword import Breaker, Limits, Registry, ScopeError, State


@pytest.mark.parametrize(
    ("key", "value", "error"),
    [
        ("consecutive_failures", 0, ValueError),
        ("consecutive_failures", -1, ValueError),
        ("consecutive_failures", 10**30, ValueError),
        ("consecutive_failures", "5", TypeError),
        ("consecutive_failures", True, TypeError),
        ("consecutive_failures", 2.5, TypeError),
        ("cool_down", float("nan"), ValueError),
        ("cool_down", timedelta(seconds=-1), ValueError),
        ("cool_down", "soon", ValueError),
        ("cool_down", [5], TypeError),
        ("cooldown", 5, TypeError),
        ("cooldown", object(), TypeError),
        ("scope", "planet", ValueError),
        ("fail_on", int, TypeError),
        ("fail_on", [Down], TypeError),
        ("ignore", (Down, "x"), TypeError),
        ("classify", 5, TypeError),
    ],
)
@pytest.mark.parametrize("maker", [lambda **keys: Breaker("b", **keys), Registry])
def test_a_bad_setting_is_an_error_that_names_the_key(maker, key, value, error):
    with pytest.raises(error, match=key):
        maker(**{key: value})


@pytest.mark.parametrize("given", [90, 90.0, "90s", "PT1M30S", timedelta(seconds=90)])
def test_a_duration_has_several_forms(given):
    assert Breaker("b", cool_down=given).policy["cool_down"] == 90


def test_an_update_merges_and_keeps_the_state(breaker):
    breaker.acquire().failure()
    breaker.update(consecutive_failures=2, slow_call=1)
    breaker.update(slow_call=None)
    for bad in ({"probes": 0, "cool_down": 1}, {"scope": "host"}):
        with pytest.raises(ValueError):
            breaker.update(**bad)
    assert (breaker.policy["cool_down"], breaker.policy["slow_call"]) == (10, None)
    breaker.acquire().failure()
    assert breaker.state is State.OPEN
    assert f"{breaker.state}" == str(breaker.state) == "open"
    assert repr(breaker) == "<Breaker 'supplier': open, process scope>"
    assert repr(breaker.snapshot()).startswith("Snapshot(name='supplier', state='open', ")


def test_a_broken_listener_harms_neither_the_caller_nor_the_others(make, caplog):
    breaker, seen = make(consecutive_failures=1), []
    breaker.on_transition(lambda event: 1 / 0)

    @breaker.on_transition
    def undo(event):
        seen.append(breaker.state)
        if event.new == "open":
            breaker.reset()

    with pytest.raises(Down):
        breaker.call(down)
    assert seen == ["open", "closed"]
    assert caplog.text.count("a listener raised") == 2


def test_ctrl_c_in_a_listener_is_not_lost(breaker):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    breaker.on_transition(lambda event: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        breaker.force_open()
        time.sleep(PATIENCE)
    signal.signal(signal.SIGINT, previous)


def test_an_unconfigured_program_shows_why_its_answers_changed():
    logged = run_python("import tripword; tripword.Breaker('100%s\\n').force_open()").stderr
    assert logged.startswith('breaker "100%s\\n": closed -> forced_open (manual) at 2')


def test_importing_loads_nothing_slow():
    source = """
        import sys
        before = set(sys.modules)
        import tripword
        print(*set(sys.modules) - before)
    """
    slow = {"asyncio", "datetime", "inspect", "logging", "re", "socket", "threading", "typing"}
    assert not slow & set(run_python(source).stdout.split())


def test_the_samples_are_those_of_the_text(make):
    breaker, hosts = make('a "b"\n', limits=Limits(max_requests=2)), Registry()
    trip(breaker)
    hosts["c"].call(int)
    text = tripword.prometheus_text(breaker, hosts)
    families = tripword.collect_metrics(breaker, hosts)
    assert r'breaker="a \"b\"\n"' in text
    lines = [line for line in text.splitlines() if not line.startswith("#")]
    samples = [(f.name, value) for f in families for _, value in f.samples]
    assert [(line.split("{")[0], float(line.split()[-1])) for line in lines] == samples
    for family in families:
        assert (family.kind == "counter") == family.name.endswith("_total")
        assert all(len(labels) == len(family.labels) for labels, _ in family.samples)
    with pytest.raises(TypeError, match="a Registry, a Pool or Limits"):
        tripword.prometheus_text("supplier")


def test_a_directory_that_cannot_be_used_is_an_error_that_names_it(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ScopeError, match=tmp_path.name):
        Breaker("b", scope="host", store=tmp_path / "file")


@pytest.mark.parametrize("make", [Breaker, lambda *a, **k: Breaker.__new__(Breaker, *a, **k)])
def test_a_breaker_takes_one_name_and_keeps_no_argument_that_it_refuses(make):
    assert make(cool_down=7, name="b").policy["cool_down"] == 7
    for args, keywords in [((), {}), (("a", "b"), {}), (("a",), {"name": "b"})]:
        with pytest.raises(TypeError, match="argument"):
            make(*args, **keywords)

    def hook(value): ...

    before = sys.getrefcount(hook)
    with pytest.raises(ValueError, match="probes"):
        make("b", classify=hook, probes=0)
    make("b", classify=hook)
    assert sys.getrefcount(hook) == before
