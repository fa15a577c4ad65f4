"""Calls the covering addons' hooks for one flow. Whatever goes wrong is a Refusal."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from mitmproxy import http
from mitmproxy.flow import Error

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.proxy.addons.loader import Addon, Hook
from gatekeeper.proxy.addons.thread import AddonThread, HookFailure, await_if_needed
from gatekeeper.reasons import Reason

log = logging.getLogger("gatekeeper.addons")

Filter = Callable[[bytes], bytes | Iterable[bytes]]


_STREAM_TYPES = ("text/event-stream", "application/grpc", "application/x-ndjson")


@dataclass(frozen=True)
class Observer:
    """As a message's `.stream`, it is shown each piece, and the body keeps its Content-Length."""

    see: Callable[[bytes], None]

    def __call__(self, data: bytes) -> bytes:
        self.see(data)
        return data


class BodyPlan(NamedTuple):
    """What the addons want done with a body."""

    readers: list[str]  # These addons need all of the body at once.
    filters: list[tuple[Addon, Filter]]
    observers: tuple[tuple[Addon, Observer], ...] = ()  # They see what the filters pass on.


@lru_cache(256)  # Each of these lines is said once, not for every request.
def _report_held_stream(addon: str, host: str, kind: str) -> None:
    log.warning(
        "addon %s holds back a stream (%s) from %s until it ends. To let it through, "
        "set flow.response.stream in responseheaders, or keep the addon to other hosts",
        *(addon, kind, host),
    )


class FlowHooks:
    def __init__(
        self, flow: http.HTTPFlow, addons: tuple[Addon, ...], thread: AddonThread, seconds: float
    ) -> None:
        self.flow = flow
        self.author: str | None = None  # It names the addon that made the response, if one did.
        self._addons = addons
        self._thread = thread
        self._seconds = seconds

    async def _call(self, addon: Addon, what: str, work: Hook, *arguments: Any) -> Any:
        name = addon.spec.name
        try:
            return await self._thread.call(self._seconds, work, *arguments)
        except TimeoutError:
            log.error("addon %s was late in %s", name, what)
            raise Refusal(Reason.ADDON_TIMEOUT, f"{name}, in {what}") from None
        except HookFailure as failure:
            log.error("addon %s failed in %s: %s", name, what, failure)
            raise Refusal(Reason.ADDON_FAILED, f"{name}, in {what}") from None

    def _require_alive(self, addon: Addon) -> None:
        if self.flow.error:
            raise Refusal(Reason.ADDON_REFUSED, addon.spec.name)

    async def _invoke(self, hook: Hook) -> None:
        await await_if_needed(hook(self.flow))
        await self.flow.wait_for_resume()  # type: ignore[no-untyped-call]

    async def _one(self, addon: Addon, name: str) -> None:
        if hook := addon.hooks.get(name):
            before = self.flow.response
            await self._call(addon, name, self._invoke, hook)
            self._require_alive(addon)
            if self.flow.response is not before:
                self.author = addon.spec.name
                if not isinstance(self.flow.response, http.Response):
                    raise self._invalid()

    async def run(self, name: str) -> None:
        for addon in self._addons:
            await self._one(addon, name)
            if name == "request" and self.author:
                return

    async def plan(self, side: Literal["request", "response"]) -> BodyPlan:
        """Runs the hooks for a head. Only an addon's own `.stream` takes a body away from it."""
        plan = BodyPlan([], [])
        for addon in self._addons:
            getattr(self.flow, side).stream = False
            await self._one(addon, f"{side}headers")
            if side == "request" and self.author:
                break
            with self.validating():
                stream = getattr(self.flow, side).stream
            if isinstance(stream, Observer):
                plan = plan._replace(observers=(*plan.observers, (addon, stream)))
            elif callable(stream):
                plan.filters.append((addon, stream))
            elif not stream and side in addon.hooks:
                plan.readers.append(addon.spec.name)
        if plan.readers and self.flow.response and side == "response":
            with self.validating():
                content_type = self.flow.response.headers.get("content-type", "").lower()
            for kind in filter(content_type.startswith, _STREAM_TYPES):
                _report_held_stream(plan.readers[0], self.flow.request.host, kind)
        return plan

    async def filter(self, plan: BodyPlan, data: bytes, last: bool) -> bytes:
        for addon, function in plan.filters:
            if data or last:
                data = await self._call(addon, "stream", self._apply, function, data, last)
                self._require_alive(addon)
        for addon, observer in plan.observers if data else ():
            await self._call(addon, "stream", observer, data)
        return data

    def _apply(self, function: Filter, data: bytes, last: bool) -> bytes:
        """As in mitmproxy, an empty piece tells the function that the body has ended."""
        out: list[bytes] = []
        for piece in [data] * bool(data) + [b""] * last:
            if not self.flow.error:
                result = function(piece)
                out += [result] if isinstance(result, bytes) else result
        return b"".join(out)

    async def finish(self, refusal: Refusal | None) -> None:
        """Tells every addon how it ended. By now a failure can change nothing."""
        flow, name = self.flow, "websocket_end" if self.flow.websocket else "error"
        if flow.websocket:
            flow.websocket.timestamp_end = time.time()
        elif refusal:
            flow.error = flow.error or Error(refusal.reason)
        for addon in self._addons:
            if hook := addon.hooks.get(name):
                with suppress(Refusal):
                    await self._call(addon, name, hook, flow)

    @contextmanager
    def validating(self) -> Iterator[None]:
        """Surrounds code that reads what addons may have written, and blames them for errors."""
        try:
            yield
        except (ValueError, TypeError, AttributeError):
            raise self._invalid() from None

    def _invalid(self) -> Refusal:
        names = ", ".join(dict.fromkeys(addon.spec.name for addon in self._addons))
        return Refusal(Reason.ADDON_FAILED, f"{names} left a message that is not valid")
