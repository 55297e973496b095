"""What a type checker makes of a program that uses the package."""

import re
import subprocess
import sys

import pytest
from support import PATIENCE

# Each line that is marked is a mistake that must be caught, and no other line may be one.
PROGRAM = """
from collections.abc import AsyncIterator, Iterator
from typing_extensions import assert_type
from tripword import Breaker, Limits, Outcome, Permit, Registry, Rejected, Slot, State

supplier = Breaker("s", cool_down="5s", fail_on=(OSError,), classify=Outcome.of_http_status)
Breaker("s", cooldown=5)  # wrong
Breaker("s", probes="2")  # wrong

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
lookup("1")  # wrong
supplier.call(lookup, 1, stale=True)  # wrong
Shop().stock()  # wrong
if supplier.state == "half_open":
    Limits().acquire("socket")  # wrong

def stale(error: Rejected, sku: int) -> str: return ""
async def stale_later(error: Rejected, sku: int) -> str: return ""
def nothing(error: Rejected, sku: int) -> None: return None
def anything(error: Rejected, *args: object, **kwargs: object) -> str: return ""
def no_rows(error: Rejected) -> list[int]: return [0]
def by_name(error: Rejected, sku: str) -> str: return ""
def too_few(error: Rejected) -> str: return ""
def a_number(error: Rejected, sku: int) -> int: return 0
async def a_number_later(error: Rejected, sku: int) -> int: return 0

def name(sku: int) -> str: return ""
def maybe_name(sku: int) -> str | None: return ""
def names(sku: int) -> list[str]: return []
def price(sku: int) -> float: return 1.0
async def async_name(sku: int) -> str: return ""

assert_type(supplier(fallback=stale)(name)(1), str)
assert_type(supplier(name, fallback=stale)(1), str)
assert_type(supplier(fallback=anything)(name)(1), str)
assert_type(supplier(fallback=nothing)(maybe_name)(1), str | None)
assert_type(supplier(fallback=stale)(maybe_name)(1), str | None)
assert_type(supplier(fallback=lambda error, sku: [])(names)(1), list[str])
assert_type(supplier(fallback=lambda error, sku: 0)(price)(1), float)
supplier(fallback=lambda error, sku: error.reason)(name)(1).upper()
assert_type(next(supplier(fallback=no_rows)(rows)()), int)
assert_type(next(supplier(rows, fallback=no_rows)()), int)
supplier(fallback=no_rows)(stream)
supplier(stream, fallback=no_rows)
supplier(fallback=stale)(async_name)
supplier(async_name, fallback=stale)
supplier(fallback=stale_later)(async_name)
supplier(fallback=by_name)(name)  # wrong
supplier(name, fallback=by_name)  # wrong
supplier(fallback=too_few)(name)  # wrong
supplier(fallback=lambda error: "")(name)  # wrong
supplier(fallback=a_number)(name)  # wrong
supplier(name, fallback=a_number)(1).upper()  # wrong
supplier(fallback=lambda error, sku: 0)(name)  # wrong
supplier(fallback=nothing)(name)(1).upper()  # wrong
supplier(fallback=a_number)(async_name)  # wrong
supplier(fallback=a_number_later)(async_name)  # wrong
supplier(fallback=stale_later)(name)  # wrong

class Store:
    def cached(self, sku: int) -> str: return ""

    @supplier(fallback=lambda error, self, sku: self.cached(sku))
    def name(self, sku: int) -> str: return ""

Store().name(1).upper()
Store().name("1")  # wrong

class Quote: ...

def last_quote(error: Exception, sku: int, *, fresh: bool = False) -> Quote: return Quote()

@supplier(fallback=last_quote)
async def get_quote(sku: int, *, fresh: bool = False) -> Quote: return Quote()

@supplier(fallback=lambda error, *args, **kwargs: {})
def stock(sku: int) -> dict[str, int]: return {}

@supplier(fallback=lambda error, sku: {"tea": 0})
def some_stock(sku: int) -> dict[str, int]: return {}

@supplier(fallback=lambda error, sku: False)
def in_stock(sku: int) -> bool: return True

@supplier(fallback=lambda error, sku: None)
async def find(sku: int) -> Quote | None: return None

async def main() -> None:
    assert_type(await quote(1), float)
    await quote("1")  # wrong
    assert_type(await supplier.call_async(lambda: quote(1)), float)
    assert_type(await get_quote(1), Quote)
    assert_type(await find(1), Quote | None)
    assert_type(await Limits(high={"max_requests": 1}).acquire_async(), Slot)
    async with supplier.acquire_async() as permit:
        assert_type(permit, Permit)
    async for row in stream():
        assert_type(row, int)
"""


@pytest.mark.parametrize(
    "checker", [["mypy", "--strict"], ["pyright", "--pythonpath", sys.executable]]
)
def test_a_type_checker_sees_through_the_decorator(tmp_path, checker):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", *checker, "program.py"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE)
    caught = set(map(int, re.findall(r"program\.py:(\d+):.* error:", run.stdout)))
    wrong = {at for at, line in enumerate(PROGRAM.split("\n"), 1) if line.endswith("# wrong")}
    assert caught == wrong, run.stdout + run.stderr
