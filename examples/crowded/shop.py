"""A shop asks a warehouse twice as often as it can answer, with a breaker and without.

python examples/crowded/shop.py overload    # the warehouse queues what it cannot serve
python examples/crowded/shop.py quota       # the warehouse answers 429
"""

import argparse
import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

from warehouse import Warehouse

from tripword import Breaker, Permit, Rejected

TIMEOUT = 0.5
WAREHOUSES: dict[str, Callable[[], Warehouse]] = {
    "overload": lambda: Warehouse(workers=4, work=0.05),
    "quota": lambda: Warehouse(workers=40, work=0.05, quota=50),
}
RESULTS = {200: "good", 429: "throttled"}


def get(port: int, timeout: float) -> int:
    with closing(HTTPConnection("127.0.0.1", port, timeout=timeout)) as connection:
        connection.request("GET", "/tea")
        return connection.getresponse().status


async def get_async(port: int) -> int:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with closing(writer):
        writer.write(b"GET /tea HTTP/1.0\r\n\r\n")
        return int((await reader.readline()).split()[1])


def report(permit: Permit, status: int) -> None:
    if status == 429:
        permit.throttled()
    elif status >= 500:
        permit.failure()


def ask(port: int, breaker: Breaker | None, timeout: float = TIMEOUT) -> str:
    try:
        if breaker is None:
            status = get(port, timeout)
        else:
            with breaker.acquire() as permit:
                report(permit, status := get(port, timeout))
    except Rejected:
        return "rejected"
    except TimeoutError:
        return "failed"
    return RESULTS.get(status, "failed")


async def ask_async(port: int, breaker: Breaker | None, timeout: float = TIMEOUT) -> str:
    try:
        if breaker is None:
            status = await asyncio.wait_for(get_async(port), timeout)
        else:
            async with breaker.acquire_async() as permit:
                report(permit, status := await asyncio.wait_for(get_async(port), timeout))
    except Rejected:
        return "rejected"
    except asyncio.TimeoutError:
        return "failed"
    return RESULTS.get(status, "failed")


def pauses(rate: float, seconds: float) -> Iterator[float]:
    """Customers come at their own rate, however the shop is doing."""
    start = time.monotonic()
    for customer in range(round(rate * seconds)):
        yield max(0.0, start + customer / rate - time.monotonic())


def threads(port: int, breaker: Breaker | None, customers: Iterator[float]) -> list[str]:
    with ThreadPoolExecutor(400) as pool:
        calls = []
        for pause in customers:
            time.sleep(pause)
            calls.append(pool.submit(ask, port, breaker))
    return [call.result() for call in calls]


def tasks(port: int, breaker: Breaker | None, customers: Iterator[float]) -> list[str]:
    async def serve() -> list[str]:
        calls = []
        for pause in customers:
            await asyncio.sleep(pause)
            calls.append(asyncio.create_task(ask_async(port, breaker)))
        return await asyncio.gather(*calls)

    return asyncio.run(serve())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("trouble", choices=WAREHOUSES)
    parser.add_argument("--seconds", type=float, default=20, help="for each of the four runs")
    args = parser.parse_args()

    columns = ["good", "failed", "throttled", "rejected"]
    print(f"{'':20}", *(f"{title:>9}" for title in [*columns, "goodput"]))
    for name, shop in [("threads", threads), ("asyncio", tasks)]:
        for guard, breaker in [("no breaker", None), ("breaker", Breaker("warehouse"))]:
            warehouse = WAREHOUSES[args.trouble]()
            with warehouse.serving() as port:
                start = time.monotonic()
                counts = Counter(shop(port, breaker, pauses(2 * warehouse.capacity, args.seconds)))
                goodput = counts["good"] / warehouse.achievable(time.monotonic() - start)
            cells = (f"{counts[column]:9}" for column in columns)
            print(f"{name + ', ' + guard:20}", *cells, f"{goodput:9.0%}", flush=True)


if __name__ == "__main__":
    main()
