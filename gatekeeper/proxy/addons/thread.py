"""One thread and one loop for all addon code: it needs no locks, and cannot block the gate.

That loop has a scheduler of its own, so that a gateway's sandboxes take turns there too.
"""

import asyncio
import inspect
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

import uvloop

from gatekeeper.net.shares import Scheduler, create_task, current_account

NAME = "addons"
_STUCK_SECONDS = 1.0


class HookFailure(Exception):
    """Addon code raised `error`. The text is its type and place: its own may quote a secret."""

    def __init__(self, error: BaseException) -> None:
        frames = traceback.extract_tb(error.__traceback__)
        places = [f"{each.filename}:{each.lineno}" for each in frames if each.filename != __file__]
        where = " < ".join(reversed(places[-4:]))
        super().__init__(type(error).__name__ + (f" at {where}" if where else ""))
        self.error = error


async def await_if_needed(result: Any) -> Any:
    """A hook may be a function or a coroutine."""
    return await result if inspect.isawaitable(result) else result


class AddonThread:
    def __init__(self) -> None:
        self._loop = uvloop.new_event_loop()
        self._scheduler = Scheduler()
        self._probed_at: float | None = None  # It is set while a probe of the loop is unanswered.
        # It is a daemon, so that a hook which never returns cannot keep the process alive.
        threading.Thread(target=self._run, name=NAME, daemon=True).start()

    def _run(self) -> None:
        asyncio.set_event_loop(self._loop)
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # An addon's own task may raise these.
                self._loop.run_forever()

    async def call(self, seconds: float, work: Callable[..., Any], *arguments: Any) -> Any:
        """Raises HookFailure or TimeoutError."""
        probed_at = self._probed_at
        if probed_at is not None and monotonic() - probed_at > _STUCK_SECONDS:
            raise TimeoutError  # Work for a blocked thread would pile up, with its bodies.

        async def guarded() -> tuple[Any, BaseException | None]:
            try:
                return await await_if_needed(work(*arguments)), None
            except BaseException as error:
                return None, error

        async def in_turn() -> tuple[Any, BaseException | None]:
            return await create_task(guarded(), self._scheduler.account(owner))

        owner = current_account.get()
        is_shared = owner is not None and owner.has_neighbours
        job = asyncio.run_coroutine_threadsafe(in_turn() if is_shared else guarded(), self._loop)
        try:
            async with asyncio.timeout(seconds):
                result, error = await asyncio.wrap_future(job)
        except TimeoutError:
            if self._probed_at is None:
                self._probed_at = monotonic()
                self._loop.call_soon_threadsafe(self._answer_probe)
            raise
        except asyncio.CancelledError as cancelled:
            task = asyncio.current_task()
            if task is None or task.cancelling():
                raise
            result, error = None, cancelled  # An addon has cancelled the job.
        if error is not None:
            raise HookFailure(error)
        return result

    def _answer_probe(self) -> None:
        self._probed_at = None
