"""What a type checker makes of a program that uses the package."""

import subprocess
import sys

from support import PATIENCE

# Under --strict an ignore that is not needed is an error, so each marks a mistake that is caught.
PROGRAM = """
from collections.abc import AsyncIterator, Iterator
from typing_extensions import assert_type
from tripword import Breaker, Limits, Outcome, Permit, Registry, Slot, State

supplier = Breaker("s", cool_down="5s", fail_on=(OSError,), classify=Outcome.of_http_status)
Breaker("s", cooldown=5)  # type: ignore[call-arg]
Breaker("s", probes="2")  # type: ignore[arg-type]

@supplier
def lookup(sku: int, *, fresh: bool = False) -> str: return ""

@supplier(fallback=lambda error, sku: 0.0)
async def quote(sku: int) -> float: return 1.0

@supplier
def rows() -> Iterator[int]: yield 1

@supplier
async def stream() -> AsyncIterator[int]: yield 1

class Shop:
    @supplier
    def stock(self, sku: int) -> int: return sku

assert_type(lookup(1, fresh=True), str)
assert_type(supplier.call(lookup, 1), str)
assert_type(Shop().stock(1), int)
assert_type(next(rows()), int)
assert_type(Registry()["a"].state, State)
lookup("1")  # type: ignore[arg-type]
supplier.call(lookup, 1, stale=True)  # type: ignore[call-arg]
Shop().stock()  # type: ignore[call-arg]
if supplier.state == "half_open":
    Limits().acquire("socket")  # type: ignore[arg-type]

async def main() -> None:
    assert_type(await quote(1), float)
    await quote("1")  # type: ignore[arg-type]
    assert_type(await Limits(high={"max_requests": 1}).acquire_async(), Slot)
    async with supplier.acquire_async() as permit:
        assert_type(permit, Permit)
    async for row in stream():
        assert_type(row, int)
"""


def test_mypy_strict_sees_through_the_decorator(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "program.py"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE)
    assert run.returncode == 0, run.stdout + run.stderr
