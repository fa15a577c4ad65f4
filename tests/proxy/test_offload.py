import asyncio
import gzip
import json
import threading
import weakref

import pytest

from gatekeeper.identity import SandboxIdentity
from gatekeeper.policy import Policy
from gatekeeper.proxy import offload
from gatekeeper.proxy.offload import SMALL_BODY_BYTES, read_body_in_thread, run_in_thread
from tests.exchange.driver import Driver, rule
from tests.support.waiting import DEADLINE


def test_sandboxes_take_turns_and_an_abandoned_job_never_reaches_the_thread():
    noisy, quiet = (SandboxIdentity(name, Policy(), b"key") for name in ("noisy", "quiet"))
    done, began, go = [], threading.Event(), threading.Event()

    async def scenario():
        def job(sandbox, name):
            return asyncio.create_task(
                run_in_thread(sandbox, lambda: (began.set(), go.wait(30), done.append(name)))
            )

        first, abandoned, last = (job(noisy, name) for name in ("first", "abandoned", "last"))
        other = job(quiet, "other")
        await asyncio.sleep(0)
        assert began.wait(DEADLINE)
        first.cancel()
        abandoned.cancel()
        await asyncio.sleep(0.01)
        go.set()
        await asyncio.gather(last, other)

    asyncio.run(scenario())
    assert done == ["first", "other", "last"]


def sandbox():
    return SandboxIdentity("job", Policy(), b"key")


def test_an_abandoned_job_frees_its_body_while_the_thread_is_busy():
    class Work:
        def __call__(self):
            raise AssertionError

    async def scenario(go):
        slow = asyncio.create_task(run_in_thread(sandbox(), lambda: go.wait(DEADLINE)))
        body = weakref.ref(work := Work())
        abandoned = asyncio.create_task(run_in_thread(sandbox(), work))
        await asyncio.sleep(0)
        abandoned.cancel()
        await asyncio.wait([abandoned])
        del work, abandoned
        await asyncio.sleep(0)
        is_freed = body() is None
        go.set()
        assert await slow and is_freed

    asyncio.run(scenario(threading.Event()))


@pytest.mark.parametrize("small", [False, True])
def test_a_small_job_does_not_wait_for_another_sandboxs_slow_ones(small):
    async def scenario(noisy, go):
        slow = [run_in_thread(noisy, lambda: go.wait(DEADLINE), small=small) for _ in range(4)]
        slow = asyncio.gather(*slow)
        await asyncio.sleep(0)
        await run_in_thread(sandbox(), go.set, small=True)
        assert await slow == [True] * 4

    asyncio.run(scenario(sandbox(), threading.Event()))


def test_a_busy_sandbox_leaves_the_quick_threads_until_it_has_rested(monkeypatch):
    cpu, now = iter([0, 0.001, 0, 1, 0, 0, 0, 0]), [0]
    monkeypatch.setattr(offload, "thread_time", lambda: next(cpu))
    monkeypatch.setattr(offload, "monotonic", lambda: now[0])

    async def scenario(busy):
        async def is_quick():
            thread = await run_in_thread(busy, threading.current_thread, small=True)
            return thread.name.startswith("quick")

        assert [await is_quick() for _ in range(3)] == [True, True, False]
        now[0] += 10
        assert await is_quick()

    asyncio.run(scenario(sandbox()))


@pytest.mark.parametrize("coding", [{}, {"Content-Encoding": "gzip"}])
@pytest.mark.parametrize("size", [40_000, SMALL_BODY_BYTES])
def test_only_a_small_prompt_is_read_beside_a_large_job(coding, size, monkeypatch):
    driver = Driver("1.1", allow=[rule(llm="anthropic")])
    body = json.dumps({"messages": [{"role": "user", "content": "a" * size}]}).encode()
    body = gzip.compress(body) if coding else body
    headers = {"Content-Type": "application/json", **coding}
    exchange = driver.exchange(driver.head("POST", "/v1/messages", headers, body))
    exchange.judge()
    threads, read = [], type(exchange).read_body

    def spy(*arguments):
        threads.append(threading.current_thread().name)
        read(*arguments)

    monkeypatch.setattr(type(exchange), "read_body", spy)
    monkeypatch.setattr(offload, "thread_time", lambda: 0)
    asyncio.run(read_body_in_thread(exchange, body))
    assert exchange.verdict.decision.allowed
    assert [name.startswith("quick") for name in threads] == [size < SMALL_BODY_BYTES]
