import functools
import gc
import pickle
import weakref

import pytest
from support import Down, down, trip

from tripword import ConfigError, Registry, RegistryFull, Rejected, collect_metrics


@pytest.fixture
def hosts(clock):
    return Registry(consecutive_failures=1, cool_down=10, clock=clock)


def test_a_key_has_one_breaker_with_the_registrys_classifiers():
    hosts = Registry(consecutive_failures=1, ignore=Down)
    assert hosts and "a" not in hosts
    with pytest.raises(Down):
        hosts["a"].call(down)
    assert hosts["a"].snapshot().ignored == 1
    assert len({hosts["a"], hosts["a"], hosts["ü"]}) == len(hosts) == 2
    assert sorted(hosts) == sorted(each.name for each in hosts.snapshots()) == ["a", "ü"]
    with pytest.raises(ValueError, match="name"):
        hosts["x" * 2000]
    with pytest.raises(TypeError):
        hosts[5]


def test_listeners_hear_every_key_or_their_own(hosts):
    everything, own = [], []
    hosts["a"].on_transition(lambda event: own.append(event.name))
    hosts.on_transition(lambda event: everything.append(event.name))
    gc.collect()
    trip(hosts["a"])
    trip(hosts["b"])
    assert (everything, own) == (["a", "b"], ["a"])


def test_a_registry_in_a_cycle_with_its_listener_is_collected():
    hosts = Registry()
    hosts.on_transition(functools.partial(print, hosts, hosts["a"].acquire()))
    watched = weakref.ref(hosts)
    del hosts
    gc.collect()
    assert watched() is None


def test_a_million_keys_stay_bounded_and_an_open_or_held_one_survives(clock):
    hosts = Registry(max_breakers=1000, consecutive_failures=1, clock=clock)
    hosts.on_transition(lambda event: None)
    trip(hosts["open"])
    held, guarded = hosts["held"].acquire(), hosts["guarding"](int)
    for key in range(1_000_000):
        hosts[str(key)]
    held.success()
    guarded()
    assert len(hosts) <= 1000
    assert hosts["open"].state == "open"
    assert hosts["held"].snapshot().successes == hosts["guarding"].snapshot().successes == 1
    assert len({labels[0] for f in collect_metrics(hosts) for labels, _ in f.samples}) <= 1000


def test_a_registry_of_open_breakers_refuses_a_new_key():
    hosts = Registry(max_breakers=1)
    hosts["a"].force_open()
    with pytest.raises(RegistryFull):
        hosts["b"]


@pytest.mark.anyio
async def test_acquire_any_takes_the_first_that_admits(hosts, clock):
    with hosts.acquire_any(key for key in "ab") as permit:
        assert permit.name == "a"
        permit.failure()
    clock.advance(4)
    with pytest.raises(Down):
        async with hosts.acquire_any_async(["a", "b"]) as permit:
            assert permit.name == "b"
            raise Down
    with pytest.raises(Rejected) as caught:
        hosts.acquire_any(["b", "a"])
    assert (caught.value.reason, caught.value.retry_after) == ("no_endpoint", 6)
    with pytest.raises(TypeError, match="several keys"):
        hosts.acquire_any("a.example")


def test_a_file_reloads_into_live_breakers_and_a_bad_one_changes_nothing(tmp_path):
    file = tmp_path / "tripword.toml"
    text = '[defaults]\ncool_down = "1h"\n[breakers."ü"]\nprobes = 3\n'
    text += "[limits.pool]\nmax_requests = 4\n"
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    hosts = Registry.from_file(file, ignore=Down)
    assert (hosts["ü"].policy_source, hosts["b"].policy_source) == ("override", "defaults")
    assert (hosts.file, hosts.limits("pool").usage().limit) == (file, 4)
    trip(hosts["ü"])

    file.write_text(text.replace("probes = 3", "probes = 5"), encoding="utf-8")
    hosts.reload()
    file.write_text(text.replace("probes", "probse"), encoding="utf-8")
    with pytest.raises(ConfigError, match='did you mean "probes"') as caught:
        hosts.reload()
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.file, error.line, error.key) == (str(file), 4, "probse")
    assert (hosts["ü"].state, hosts["ü"].policy["probes"]) == ("open", 5)
    with pytest.raises(ConfigError, match="absent"):
        Registry.from_file(tmp_path / "absent")
