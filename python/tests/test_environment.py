import pickle

import pytest

from tripword import Breaker, ConfigError, Registry


@pytest.fixture
def export(monkeypatch):
    def export(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"TRIPWORD_{name}", value)

    return export


def test_a_breakers_own_variable_wins_over_the_general_one_and_that_over_the_code(export):
    export(COOL_DOWN="3s", PROBES=" 4\r\n", DRY_RUN="true", JITTER="", UNRELATED="x")
    export(EU_SHOP_COOL_DOWN="1m", EU_SHOP_NORTH_COOL_DOWN="1h", EU_SHOP_FAILURE_RATE="0.25")
    breaker = Breaker.from_env("eu-shop", probes=1, jitter=0.5, fail_on=OSError)
    keys = ("cool_down", "probes", "dry_run", "jitter", "failure_rate")
    assert [breaker.policy[key] for key in keys] == [60, 4, True, 0.5, 0.25]
    assert Breaker.from_env("other").policy["cool_down"] == 3
    _, (_, build, args, keywords) = breaker.__reduce__()
    assert build(*args, **pickle.loads(pickle.dumps(keywords))).policy == breaker.policy


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("PROBES", "many", "probes = .*many.* is not allowed"),
        ("SHOP_COOL_DOWN", "5", "expected a duration"),
        ("COOLDOWN", "5s", 'did you mean "cool_down"'),
        ("SHOP_PATIENCE", "5s", "unknown key"),
    ],
)
def test_a_mistake_names_its_variable(export, name, value, message):
    export(**{name: value})
    with pytest.raises(ValueError, match=f"^TRIPWORD_{name}: .*{message}"):
        Breaker.from_env("shop")


def test_a_registry_takes_its_size_and_its_file_too(export, tmp_path):
    export(CONSECUTIVE_FAILURES="2", MAX_BREAKERS="1")
    hosts = Registry.from_env()
    assert [hosts[key].policy["consecutive_failures"] for key in "ab"] == [2, 2]
    assert len(hosts) == 1
    export(FILE=str(tmp_path / "absent.toml"))
    with pytest.raises(ConfigError, match=r"absent\.toml"):
        Registry.from_env()
