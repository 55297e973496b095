"""The figures are checked in simulated time, which no load on the machine can change."""

import asyncio
import random
import selectors

import httpx2
import openai
import pytest
from batch import main, summarise
from model_api import QUOTA, ModelApi

from tripword import ManualClock


class SimulatedLoop(asyncio.SelectorEventLoop):
    """Where it would wait for a timer, it moves the clock."""

    def __init__(self, clock):
        class Selector(selectors.DefaultSelector):
            def select(self, timeout=None):
                if not (ready := super().select(0)) and timeout:
                    clock.advance(timeout + 1e-9)
                return ready

        self.time = lambda: clock.elapsed
        super().__init__(Selector())

    def run_in_executor(self, executor, function, *args):
        done = self.create_future()
        done.set_result(function(*args))
        return done


@pytest.mark.parametrize("seed", range(2))
def test_a_thousand_requests_complete_near_the_quota(seed, monkeypatch):
    # The SDK's backoff has jitter.
    monkeypatch.setattr(openai._base_client, "random", random.Random(seed).random)
    clock = ManualClock(seed=seed)
    api = ModelApi(lambda: clock.elapsed)

    async def answer(request):
        status, headers, body = await api.answer()
        return httpx2.Response(status, headers=headers, json=body)

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(answer))
    client = openai.AsyncOpenAI(base_url="http://127.0.0.1", api_key="dummy", http_client=http)
    with asyncio.Runner(loop_factory=lambda: SimulatedLoop(clock)) as runner:
        assert runner.run(summarise(client, 1000, clock)) == 1000
    assert 1000 / clock.elapsed >= 0.9 * QUOTA
    assert api.throttled / api.attempts < 0.1


def test_the_program_runs_against_its_server(capsys):
    asyncio.run(main(QUOTA))
    assert f"{QUOTA} of {QUOTA} completed" in capsys.readouterr().out
