"""Sources that take time. Fetching happens in a thread; all state changes on the event loop."""

import asyncio
import json
import threading
from abc import abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial

# The monotonic clock would stand still while a laptop sleeps, but tokens still expire.
from time import time
from typing import Any, NamedTuple

from gatekeeper.broker.service_client import RateLimited, ServiceClient
from gatekeeper.broker.sources import Pending, Source, Unavailable
from gatekeeper.policy.sources import Spec

_RENEW_AT = 0.75  # A value is renewed after this share of its life.
_USE_UNTIL = 0.95  # It is no longer used after this share, as a request needs time to arrive.
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0
# Requests that waited for a value get it, however short its life.
_SHORTEST_USE = 0.5

Inputs = Mapping[str, str]  # These are the values of the sources that a source is built on.


class Lease(NamedTuple):
    value: bytes
    start: float  # This is when the value was asked for.
    seconds: float

    @property
    def renewal(self) -> float:
        return self.start + self.seconds * _RENEW_AT


class FetchedSource[S: Spec](Source):
    """Nothing is fetched until a request needs it, so an idle gate calls nobody."""

    has_side_effects = False  # If a fetch changes something at the service, closing waits for it.
    new_on_each_fetch = (
        False  # If each fetch makes a new value, none is fetched only to be scrubbed.
    )

    def __init__(self, spec: S, inputs: Mapping[str, Source], services: ServiceClient) -> None:
        self.spec, self.services = spec, services
        self._inputs = inputs
        self._own_paths = [services.state] if services else []
        self._renewal = self._expiry = 0.0
        self.dropped_at = 0.0  # No value that was asked for until then may be used.
        self._pause = _FIRST_PAUSE
        self._problem = ""
        self.in_use = False  # Once it has been asked for a value, there is an event loop.
        self._task: asyncio.Task[None] | None = None

    @abstractmethod
    def fetch(self, inputs: Inputs) -> Lease:
        """Get a new value, or raise Unavailable. This runs in a thread, one call at a time."""

    def current(self) -> bytes:
        now = time()
        if now >= self._renewal and self._task is None:
            self.in_use = True
            self._task = asyncio.get_running_loop().create_task(self._refresh())
        if now < self._expiry:
            return self.seen[0]
        if self._task is not None:
            raise Pending(self._task)
        raise Unavailable(self._problem)

    def known(self, fetch: bool = False) -> tuple[bytes, ...]:
        if fetch and not self.new_on_each_fetch:
            try:
                self.current()
            except Pending:
                if not self._problem:  # A source that is failing holds up only its own requests.
                    raise
            except Unavailable:
                pass
        return self.seen

    def drop(self) -> None:
        """The next request waits for a new value. The old one is still scrubbed from responses."""
        self._renewal = self._expiry = 0.0
        self.dropped_at = time()

    def rejected(self) -> None:
        """An origin has answered 401. Most sources ignore that, since a sandbox can provoke it."""

    def check(self) -> None:
        for source in self._inputs.values():
            source.check()

    async def close(self) -> None:
        """Releases what it has made."""
        if self._task is not None and self.has_side_effects:
            await asyncio.wait([self._task])

    async def _refresh(self) -> None:
        try:
            lease = await self._fetch_current()
            self._accept(lease.value, "the value")
        except Exception as error:
            # A library's own message may quote a request or an answer, and so a value.
            cause = error if isinstance(error, Unavailable) else type(error).__name__
            self._problem = f"{self.spec.kind}: {cause}"
            asked = error.seconds if isinstance(error, RateLimited) else 0
            self._renewal = time() + max(self._pause, asked)
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        else:
            soonest = time() + _SHORTEST_USE
            self._renewal = max(lease.renewal, soonest)
            self._expiry = max(lease.start + lease.seconds * _USE_UNTIL, soonest)
            self._pause, self._problem = _FIRST_PAUSE, ""
        finally:
            self._task = None

    async def _fetch_current(self) -> Lease:
        """A fetch that was under way when the value was dropped may have read the old one."""
        while True:
            dropped_at = self.dropped_at
            inputs = {name: await _text_of(source, name) for name, source in self._inputs.items()}
            lease = await self.call(partial(self.fetch, inputs))
            if dropped_at == self.dropped_at:
                return lease

    async def call[T](self, work: Callable[[], T]) -> T:
        """Run it in its own thread.

        In a shared pool, one stalled service would hold up the rest.
        """
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()

        def run() -> None:
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=run, name=self.spec.kind, daemon=True).start()
        return await asyncio.wrap_future(future)


async def _text_of(source: Source, name: str) -> str:
    while True:
        try:
            return source.current().decode()
        except Pending as pending:
            await asyncio.wait([pending.done])
        except UnicodeDecodeError:
            raise Unavailable(f"{name} is not UTF-8 text") from None


def json_object(text: str | bytes, what: str) -> dict[str, Any]:
    try:
        if isinstance(document := json.loads(text), dict):
            return document
    except (ValueError, RecursionError):
        pass
    raise Unavailable(f"{what} is not a JSON object")


def field_of(document: Mapping[str, Any], field: str) -> bytes:
    """Look `field` up as one key, or else as a path of keys with dots between them."""
    value: Any = document
    for key in [field] if field in document else field.split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    if value is None:
        raise Unavailable(f"the answer has no field {field!r}")
    return (value if isinstance(value, str) else json.dumps(value)).encode()
