"""`tripword.testing`."""

import pytest
from support import run_python

from tripword import Rejected
from tripword.testing import held_open


def test_the_fixture_resets_breakers_made_before_and_after_its_import(tmp_path):
    (tmp_path / "shop.py").write_text("import tripword\nearly = tripword.Breaker('early')\n")
    (tmp_path / "conftest.py").write_text("import shop\npytest_plugins = ['tripword.testing']\n")
    (tmp_path / "test_shop.py").write_text("""if True:
        import gc, weakref, pytest, shop, tripword
        late, hosts = tripword.Breaker("late"), tripword.Registry()

        @pytest.mark.parametrize("turn", [1, 2])
        def test_starts_closed(turn):
            for breaker in shop.early, late, hosts["a"]:
                assert breaker.state == "closed"
                breaker.force_open()

        def test_keeps_none_alive():
            gone = weakref.ref(tripword.Breaker("brief"))
            assert gone() is None
    """)
    done = run_python("import pytest; raise SystemExit(pytest.main(['-q']))", cwd=tmp_path)
    assert "3 passed" in done.stdout


@pytest.mark.parametrize("before", ["reset", "force_open", "force_closed"])
def test_a_breaker_is_held_open_for_a_block(breaker, before):
    getattr(breaker, before)()
    state = breaker.state
    with pytest.raises(Rejected), held_open(breaker):
        breaker.call(int)
    assert breaker.state == state
