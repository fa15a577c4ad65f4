"""One exchange's way through its addons."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any

from mitmproxy import http
from msgspec.structs import replace

from gatekeeper.audit.event import Event
from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.message import NO_FIELDS, RequestHead, ResponseHead, pack, unpack, without
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.proxy.mitm.addons import events, flows, frames
from gatekeeper.proxy.mitm.addons.ends import AsClient, AsOrigin
from gatekeeper.proxy.mitm.addons.held import Held
from gatekeeper.proxy.mitm.addons.hooks import Hooks, Plan
from gatekeeper.proxy.mitm.addons.loader import Addon
from gatekeeper.proxy.mitm.addons.pipe import Pipe
from gatekeeper.proxy.mitm.addons.thread import AddonThread
from gatekeeper.proxy.mitm.addons.trips import Leg, Outer
from gatekeeper.proxy.pool import UpstreamPool
from gatekeeper.proxy.sides import ClientSide
from gatekeeper.reasons import Reason


class Stage:
    # Known once the policy has allowed the request.
    _asked: RequestHead
    _reads_frames: bool

    def __init__(
        self,
        origins: UpstreamPool,
        client_info: ClientInfo,
        client: ClientSide,
        request: RequestHead,
        thread: AddonThread,
        covering: Callable[[str], tuple[Addon, ...]],
    ) -> None:
        self._origins, self._gate = origins, origins.gate
        self._thread, self._covering = thread, covering
        as_origin = AsOrigin(origins, self._begin)
        self.outer = Outer(as_origin, client_info, client, request, self._outer_ended)
        self._upload = as_origin.upload = Pipe(self.outer.origin_congested)
        self._download = as_origin.download = Pipe(self._hold_origin_back)
        self._as_client = AsClient(self._upload, self._download, self._send_head)
        self._inner: Leg | None = None
        self._hooks: Hooks | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._held = Held(self._gate, self.outer)
        self._changed = self._relayed = self._dismissed = self._closed = False

    def _begin(self, request: RequestHead) -> None:
        """The policy has allowed it."""
        exchange = self.outer.exchange
        addons = self._covering(exchange.site.host)
        self._asked = request
        self._reads_frames = any(frames.HOOKS & addon.hooks.keys() for addon in addons)
        hidden = {b"proxy-authorization"}
        if self._reads_frames:
            hidden.add(b"sec-websocket-extensions")
        flow = flows.new_flow(exchange, request, hidden)
        self._hooks = Hooks(flow, addons, self._thread, self._gate.limits.addon_timeout)
        self._spawn(self._run, self._hooks)

    def _spawn(self, work: Callable[..., Coroutine[Any, Any, None]], *arguments: Any) -> None:
        async def guarded() -> None:
            try:
                await work(*arguments)
            except Exception as error:
                inner = self._inner
                (inner if inner and self.outer.event else self.outer).crashed(error)

        if not self._closed:
            self._tasks.append(self._gate.spawn(guarded()))

    async def _run(self, hooks: Hooks) -> None:
        if await self._request(hooks):
            await self._response(hooks, await self._as_client.head())
        else:
            self._discard_upload(hooks)
            await self._answer(hooks, None)
        self._relayed = True
        if self._inner and self._inner.refusal and not self._dismissed:
            self.outer.stop(self._inner.refusal)  # it answered, and then left the upload

    # The request.

    async def _request(self, hooks: Hooks) -> bool:
        """False if an addon has answered it."""
        asked, flow = self._asked, hooks.flow
        plan = await hooks.plan("request")
        if hooks.author:
            return False
        if asked.length == 0 and flow.request.raw_content is None:
            flow.request.raw_content = b""
        elif plan.readers and flow.request.raw_content is None:
            self._held.check(asked.length or 0, plan)
            if asked.expects_continue:
                self._send_head(ResponseHead(100, b"Continue", "1.1", NO_FIELDS))
                asked = replace(asked, expects_continue=False)
            await self._held.gather(hooks, plan, self._upload, flow.request)
        whole = flow.request.raw_content is not None
        # Also for a body that streams: once that has begun to leave, a refusal is too late.
        await hooks.run("request")
        if hooks.author:
            return False
        with hooks.reading():
            body = flows.content_of(flow.request)
            if whole and body is None:
                raise ValueError
            length = len(body) if body is not None else None if plan.filters else asked.length
            client_info, request = flows.request_from(
                flow.request, length, asked, self.outer.exchange.client_info
            )
        if not asked.expects_continue and b"\nexpect:" in request.fields.lower():
            request.fields = without(request.fields, b"expect")
        site = self.outer.exchange.site
        moved = (site.scheme, site.host, site.port) != (
            client_info.protocol,
            client_info.host,
            client_info.port,
        )
        self._changed = moved or (asked.method, asked.target) != (request.method, request.target)
        inner = Leg(self._origins, client_info, self._as_client, request, self._inner_ended)
        self._inner = inner
        inner.open_line_at, inner.event_id = self.outer.open_line_at, self.outer.event_id
        inner.open_line_at = min(inner.open_line_at, time.monotonic() + 1)
        self.outer.replaced = True
        inner.start()
        if body is None:
            self._spawn(self._stream, hooks, plan, self._upload, inner.request_body)
        elif body:
            self._spawn(self._upload.pour, body, True, inner.request_body)
        if body is not None:
            self._discard_upload(hooks)
        return True

    def _discard_upload(self, hooks: Hooks) -> None:
        """An addon has answered it, or put a body of its own in its place."""
        if not self._upload.ended and self._asked.length != 0:
            self._spawn(self._stream, hooks, Plan([], []), self._upload, lambda data, last: None)

    async def _stream(
        self, hooks: Hooks, plan: Plan, pipe: Pipe, write: Callable[[bytes, bool], None]
    ) -> None:
        last = False
        while not last:
            data, last = await pipe.get()
            await pipe.pour(await hooks.filter(plan, data, last), last, write)

    # The response.

    async def _response(self, hooks: Hooks, head: ResponseHead) -> None:
        flow = hooks.flow
        flow.response = flows.new_response(head)
        plan = await hooks.plan("response")
        assert flow.response is not None
        if flow.response.raw_content is not None and head.status != 101:
            self._dismiss_origin()
        elif head.status == 101 or (head.length == 0 and not head.trailers_may_follow):
            flow.response.raw_content = b""
        elif plan.readers:
            self._held.check(head.length or 0, plan)
            await self._held.gather(hooks, plan, self._download, flow.response)
            if self._as_client.unannounced:
                raise Refusal(Reason.UPSTREAM_CLOSED, "it ended without TLS's close_notify")
            self._show_trailers(flow.response)
        else:
            await self._stream_response(hooks, plan, head, flow.response)
            return
        await hooks.run("response")
        if head.status == 101 and not hooks.author:
            await self._websocket(hooks, head, flow.response)
        else:
            await self._answer(hooks, None if hooks.author else head)

    async def _answer(self, hooks: Hooks, head: ResponseHead | None) -> None:
        """Sends a response that is all here."""
        message = hooks.flow.response
        assert message is not None
        if hooks.author:
            self._dismiss_origin()
        with hooks.reading():
            body = flows.content_of(message)
            if body is None:
                raise ValueError
            self._as_client.trailers = trailers = _trailers_of(message)
            length = None if trailers else len(body)
            response = flows.response_from(message, length, self._asked.method, head)
        if hooks.author and response.status >= 400:
            response.fields += b"X-Gatekeeper-Reason: addon_refused\r\n"
        self._send_head(response)
        await self._download.pour(b"" if response.length == 0 else body, True, self._send_body)

    async def _stream_response(
        self, hooks: Hooks, plan: Plan, head: ResponseHead, message: http.Response
    ) -> None:
        with hooks.reading():
            length = None if plan.filters else head.length
            response = flows.response_from(message, length, self._asked.method, head)
        self._send_head(response)
        author, left = hooks.author, response.length
        while True:
            data, last = await self._download.get()
            data = await hooks.filter(plan, data, last) if response.length != 0 else b""
            left = left and left - len(data)
            if last:
                break
            if left == 0 and data:  # to an HTTP/1 client these bytes would be the end
                while not last:
                    last = (await self._download.get())[1]
                break
            await self._download.pour(data, False, self._send_body)
        # The end is kept back, so that a refusal by the last hook still shows.
        self._show_trailers(message)
        await hooks.run("response")
        if hooks.author != author or hooks.flow.response is not message:
            raise Refusal(Reason.ADDON_REFUSED, hooks.author)
        with hooks.reading():
            self._as_client.trailers = _trailers_of(message)
        await self._download.pour(data, not self._as_client.unannounced, self._send_body)
        if self._as_client.unannounced and not self.outer.event:
            self.outer.response_unannounced()

    async def _websocket(self, hooks: Hooks, head: ResponseHead, message: http.Response) -> None:
        assert self._inner is not None
        to_origin = self._inner.request_body
        with hooks.reading():
            response = flows.response_from(message, None, self._asked.method, head)
        if self._reads_frames:
            messages = frames.Frames(hooks, self._gate.limits.held_body_bytes, self._held.charge)
            await hooks.run("websocket_start")
            self._send_head(response)
            self._spawn(messages.relay, self._upload, True, to_origin)
            await messages.relay(self._download, False, self._send_body)
        else:
            self._send_head(response)
            self._spawn(self._stream, hooks, Plan([], []), self._upload, to_origin)
            await self._stream(hooks, Plan([], []), self._download, self._send_body)

    def _show_trailers(self, message: http.Response) -> None:
        message.timestamp_end = time.time()
        if trailers := self._as_client.trailers:
            message.trailers = http.Headers(unpack(trailers))

    def _send_head(self, response: ResponseHead) -> None:
        if not self.outer.event:
            self.outer.response_head(response)

    def _send_body(self, data: bytes, last: bool) -> None:
        if not self.outer.event:
            self.outer.response_body(data, last, self._as_client.trailers if last else None)

    def _hold_origin_back(self, full: bool) -> None:
        if self._inner:
            self._inner.client_congested(full)

    def _dismiss_origin(self) -> None:
        """Nobody wants the rest of what it has to say."""
        if self._inner and not self._inner.event:
            self._dismissed = True
            self._inner.stop(Refusal(Reason.CLIENT_CLOSED))

    # The end.

    def _inner_ended(self, event: Event) -> None:
        assert self._inner is not None
        self._upload.pause(False)
        refusal = None if self._dismissed else self._inner.refusal
        if self.outer.event:
            self._close()
        elif refusal:
            if self._changed and refusal.verdict == "deny":
                # The usual words would quote what an addon wrote.
                refusal.message, refusal.fix = "An addon changed it into a forbidden request.", None
            self._as_client.fail(refusal)
            if refusal.verdict == "deny" or self._relayed:
                self.outer.stop(refusal)

    def _outer_ended(self, event: Event) -> None:
        inner = self._inner
        if inner is None or inner.event:
            self._close()
        elif self.outer.refusal or not (self._upload.ended and self._download.ended):
            self._dismiss_origin()
        # Otherwise the origin has answered early, and still gets the rest of the upload.

    def _close(self) -> None:
        gate, hooks, event = self._gate, self._hooks, self.outer.event
        if self._closed or event is None:
            return
        self._closed = True
        self._held.release()
        for task in self._tasks:
            task.cancel()
        if self._inner and self._inner.event:
            events.add_inner(event, self._inner.event, self._dismissed, self._changed)
        if hooks and hooks.author and not self.outer.refusal:
            events.add_author(event, hooks.author)
        event.id = self._inner.event_id if self._inner else event.id
        gate.recorder.record(event)
        if hooks:
            hooks.flow.live = False
            if self.outer.refusal or hooks.flow.websocket:
                gate.spawn(hooks.finish(self.outer.refusal))


def _trailers_of(message: http.Response) -> bytes | None:
    return pack(flows.checked(message.trailers)) if message.trailers else None
