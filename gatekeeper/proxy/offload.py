"""Runs slow parsing in one thread, so that the event loop keeps serving."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import thread_time
from weakref import WeakKeyDictionary

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.identity import SandboxIdentity
from gatekeeper.net.shares import current_account

# The thread starts with its first job, which comes after the workers have been forked.
_THREAD = ThreadPoolExecutor(1, "parser")
_locks: WeakKeyDictionary[SandboxIdentity, asyncio.Lock] = WeakKeyDictionary()


async def run_in_thread[T](sandbox: SandboxIdentity, work: Callable[[], T]) -> T:
    """A sandbox has one job in the thread at a time, even if its caller is cancelled.

    So sandboxes take turns, and abandoned jobs cannot pile up there with their bodies.
    """
    lock = _locks.setdefault(sandbox, asyncio.Lock())
    await lock.acquire()
    loop, account, seconds = asyncio.get_running_loop(), current_account.get(), list[float]()
    job = loop.run_in_executor(_THREAD, _catch_refusal, work, seconds)

    def release(_: object) -> None:
        if account is None:
            lock.release()
        else:
            # The thread competes with the loop for the interpreter, so its time counts too.
            account.spend(sum(seconds))
            account.run(lock.release)

    job.add_done_callback(release)
    # If the caller is gone, asyncio would otherwise report an exception that nobody retrieved.
    job.add_done_callback(lambda _: job.cancelled() or job.exception())
    await asyncio.wait([job])
    results, refusals = job.result()
    if refusals:
        raise refusals.pop()  # Popping it avoids a reference cycle through this frame.
    return results.pop()


def _catch_refusal[T](work: Callable[[], T], seconds: list[float]) -> tuple[list[T], list[Refusal]]:
    began = thread_time()
    try:
        return [work()], []
    except Refusal as refusal:
        # The traceback is a reference cycle, which would keep the body until it is collected.
        refusal.__context__ = None
        return [], [refusal.with_traceback(None)]
    finally:
        seconds.append(thread_time() - began)
