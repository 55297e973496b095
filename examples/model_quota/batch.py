"""A batch of requests finds a model API's quota by itself: no rate is configured.

python batch.py [REQUESTS]
"""

import asyncio
import sys
import time

import openai
from model_api import QUOTA, ModelApi, serve

import tripword.openai
from tripword import Breaker, Limits, ManualClock


async def summarise(
    client: openai.AsyncOpenAI, count: int, clock: ManualClock | None = None
) -> int:
    """Sends `count` requests at once, with the SDK's own retries on, and says how many complete."""
    limits = Limits(max_requests=20, max_pending_requests=1000, pending_timeout=120)
    tripword.openai.protect(client, Breaker("model", limits=limits, clock=clock))
    requests = [
        client.chat.completions.create(
            model="small", messages=[{"role": "user", "content": f"Summarise review {number}."}]
        )
        for number in range(count)
    ]
    answers = await asyncio.gather(*requests, return_exceptions=True)
    return sum(not isinstance(answer, BaseException) for answer in answers)


async def main(count: int) -> None:
    api = ModelApi(time.monotonic)
    async with serve(api) as url, openai.AsyncOpenAI(base_url=url, api_key="dummy") as client:
        start = time.monotonic()
        completed = await summarise(client, count)
        rate = completed / (time.monotonic() - start)
    print(f"{completed} of {count} completed, at {rate / QUOTA:.0%} of the quota")
    print(f"{api.throttled / api.attempts:.1%} of {api.attempts} attempts met a 429")


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 1000))
