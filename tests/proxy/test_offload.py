import asyncio
import threading

from gatekeeper.identity import SandboxIdentity
from gatekeeper.policy import Policy
from gatekeeper.proxy.offload import run_in_thread


def test_sandboxes_take_turns_and_an_abandoned_job_never_reaches_the_thread():
    noisy, quiet = (SandboxIdentity(name, Policy(), b"key") for name in ("noisy", "quiet"))
    done, go = [], threading.Event()

    async def scenario():
        def job(sandbox, name):
            return asyncio.create_task(
                run_in_thread(sandbox, lambda: (go.wait(30), done.append(name)))
            )

        first, abandoned, last = (job(noisy, name) for name in ("first", "abandoned", "last"))
        other = job(quiet, "other")
        await asyncio.sleep(0)
        first.cancel()
        abandoned.cancel()
        await asyncio.sleep(0.01)
        go.set()
        await asyncio.gather(last, other)

    asyncio.run(scenario())
    assert done == ["first", "other", "last"]
