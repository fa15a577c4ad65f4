"""Runs slow parsing in threads, so that the event loop keeps serving.

A job cannot be interrupted, so the small jobs of quiet sandboxes have threads of their own. All
other jobs take turns in one thread, which bounds the memory and the CPU time that they take.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import monotonic, thread_time
from weakref import WeakKeyDictionary

from gatekeeper.exchange.exchange import Exchange
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.identity import SandboxIdentity
from gatekeeper.limits import KIB
from gatekeeper.net.shares import current_account

SMALL_BODY_BYTES = 512 * KIB
# A sandbox is quiet while its jobs take this part of the time, after a burst of so many seconds.
_QUIET_PART, _QUIET_BURST = 0.05, 0.025
_LONGEST_DEBT_SECONDS = 10

# A thread starts with its first job, which comes after the workers have been forked.
_MAIN = ThreadPoolExecutor(1, "parser")
# A small job may yet prove slow. With two threads, no one sandbox can hold up the others.
_QUICK = ThreadPoolExecutor(2, "quick parser")


class _Jobs:
    """The jobs of one sandbox."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self._repaid_at = 0.0

    @property
    def is_quiet(self) -> bool:
        return (self._repaid_at - monotonic()) * _QUIET_PART < _QUIET_BURST

    def charge(self, seconds: float) -> None:
        """The debt is capped, so that a sandbox counts as quiet soon after it has stopped."""
        now = monotonic()
        owed = max(0, self._repaid_at - now) + seconds / _QUIET_PART
        self._repaid_at = now + min(owed, _LONGEST_DEBT_SECONDS)


_jobs: WeakKeyDictionary[SandboxIdentity, _Jobs] = WeakKeyDictionary()


async def read_body_in_thread(exchange: Exchange, body: bytes) -> None:
    sandbox, reader = exchange.sandbox, exchange.verdict.prompt_reader
    small = len(body) <= SMALL_BODY_BYTES
    if small and reader and reader.is_compressed:
        measure = partial(reader.inflates_within, body, SMALL_BODY_BYTES)
        small = await run_in_thread(sandbox, measure, small=True)
    await run_in_thread(sandbox, partial(exchange.read_body, body), small=small)


async def run_in_thread[T](
    sandbox: SandboxIdentity, work: Callable[[], T], *, small: bool = False
) -> T:
    """A sandbox has one job in a thread at a time, even if its caller is cancelled.

    So sandboxes take turns, and abandoned jobs cannot pile up there with their bodies. A `small`
    job needs so little memory that it may run beside others.
    """
    jobs = _jobs.get(sandbox) or _jobs.setdefault(sandbox, _Jobs())
    await jobs.lock.acquire()
    loop, account, seconds = asyncio.get_running_loop(), current_account.get(), list[float]()
    threads = _QUICK if small and jobs.is_quiet else _MAIN
    wanted = [work]
    job = loop.run_in_executor(threads, _catch_refusal, wanted, seconds)

    def release(_: object) -> None:
        jobs.charge(sum(seconds))
        if account is None:
            jobs.lock.release()
        else:
            # The thread competes with the loop for the interpreter, so its time counts too.
            account.spend(sum(seconds))
            account.run(jobs.lock.release)

    job.add_done_callback(release)
    # If the caller is gone, asyncio would otherwise report an exception that nobody retrieved.
    job.add_done_callback(lambda _: job.cancelled() or job.exception())
    try:
        await asyncio.wait([job])
    finally:
        wanted.clear()  # Nobody is charged for the body of an abandoned job, so it must not wait.
    results, refusals = job.result()
    if refusals:
        raise refusals.pop()  # Popping it avoids a reference cycle through this frame.
    return results.pop()


def _catch_refusal[T](
    wanted: list[Callable[[], T]], seconds: list[float]
) -> tuple[list[T], list[Refusal]]:
    began = thread_time()
    try:
        return [work() for work in wanted], []
    except Refusal as refusal:
        # The traceback is a reference cycle, which would keep the body until it is collected.
        refusal.__context__ = None
        return [], [refusal.with_traceback(None)]
    finally:
        seconds.append(thread_time() - began)
