import json
import pickle
from datetime import timedelta

import pytest
from support import trip

from tripword import Deferral, DeferralExhausted, Rejected


def rejection(breaker):
    with pytest.raises(Rejected) as caught:
        breaker.acquire()
    return caught.value


def test_a_job_is_due_at_the_later_of_the_hint_and_its_own_retry(breaker, clock):
    trip(breaker)
    now, why = clock.wall_time, rejection(breaker)
    for own, due in [(1, 10), (25, 25), (500, 60)]:
        retry_at = now + timedelta(seconds=own)
        deferral = Deferral.after(None, why, max_deferral="1m", retry_at=retry_at, now=now)
        assert deferral.due - now == timedelta(seconds=due)
    assert (deferral.reason, deferral.first_deferred, deferral.count) == ("open", now, 1)


def test_a_job_carries_it_as_json_until_its_lifetime_is_spent(breaker, clock):
    breaker.force_open()
    start, deferral = clock.wall_time, None
    with pytest.raises(DeferralExhausted, match=DeferralExhausted.code) as caught:
        for _ in range(10):
            now = clock.wall_time
            deferral = Deferral.after(deferral, rejection(breaker), max_deferral=12, now=now)
            assert pickle.loads(pickle.dumps(deferral)) == deferral
            deferral = Deferral.from_json(json.dumps(json.loads(deferral.to_json())))
            clock.advance(deferral.due - now)
    end = pickle.loads(pickle.dumps(caught.value))
    assert (end.rejection.reason, end.first_deferred, end.count) == ("forced_open", start, 3)
    assert clock.elapsed == 12


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="finite"):
        Deferral.after(None, Rejected("b", "open"), max_deferral=float("inf"))
    with pytest.raises(TypeError, match="Rejected"):
        Deferral.after(None, OSError(), max_deferral=1)
    with pytest.raises(ValueError, match="not a deferral"):
        Deferral.from_json("{}")
