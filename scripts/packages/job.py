"""The main job, from an installed package: trip on a dead supplier, reject, and recover."""

from tripword import Breaker, ManualClock, Rejected

clock = ManualClock()
supplier = Breaker("supplier", consecutive_failures=5, cool_down=60, probes=2, clock=clock)
reached: list[bool] = []


@supplier
def lookup(up: bool) -> str:
    reached.append(up)
    if not up:
        raise ConnectionError
    return "in stock"


def ask(up: bool) -> str:
    try:
        return lookup(up)
    except ConnectionError:
        return "failed"
    except Rejected as rejection:
        return f"retry in {rejection.retry_after}"


assert [ask(up=False) for _ in range(7)] == ["failed"] * 5 + ["retry in 60.0"] * 2
clock.advance(60)
assert [ask(up=True) for _ in range(2)] == ["in stock"] * 2
assert (len(reached), supplier.state) == (7, "closed")
print("tripped and recovered")
