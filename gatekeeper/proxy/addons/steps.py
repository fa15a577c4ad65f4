"""The two steps that addons add to a transaction. Each is a task that the transaction starts."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any

from mitmproxy import http
from msgspec.structs import replace

from gatekeeper.audit.event import Event
from gatekeeper.exchange import heads
from gatekeeper.exchange.headers import ParsedResponseHeaders
from gatekeeper.exchange.message import Fields, ResponseHead, unpack, without
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.proxy.addons import flows, websocket
from gatekeeper.proxy.addons.bodies import BufferedBodies
from gatekeeper.proxy.addons.hooks import BodyPlan, FlowHooks
from gatekeeper.proxy.addons.loader import Addon
from gatekeeper.proxy.addons.thread import AddonThread
from gatekeeper.proxy.body_queue import BodyQueue, Write
from gatekeeper.proxy.gate import Gate
from gatekeeper.proxy.interfaces import AddonTarget
from gatekeeper.proxy.transaction_state import TransactionState
from gatekeeper.reasons import Reason

_UNFILTERED = BodyPlan([], [])
_ADDONS_OWN_REFUSALS = (Reason.ADDON_REFUSED, Reason.ADDON_CANNOT_READ)


class FlowSteps:
    _delivered_headers: ParsedResponseHeaders  # It is set once the client has the head.

    def __init__(
        self,
        gate: Gate,
        transaction: AddonTarget,
        addons: tuple[Addon, ...],
        thread: AddonThread,
        body: bytes | None,
    ) -> None:
        """Starts the request's step. `body` is given if the policy has already held all of it."""
        self._gate, self._transaction = gate, transaction
        self._first_verdict = transaction.exchange.verdict
        self._request = transaction.request
        self._upload = BodyQueue(transaction.pause_client)
        self._download = BodyQueue(transaction.pause_origin)
        if body is not None:
            self._request = replace(self._request, length=len(body), expects_continue=False)
            self._upload.put(body, True)
        self._reads_messages = any(websocket.HOOKS & addon.hooks.keys() for addon in addons)
        hidden = {b"proxy-authorization"}
        if self._reads_messages:
            hidden.add(b"sec-websocket-extensions")  # Compressed messages could not be read.
        flow = flows.new_flow(transaction.exchange, self._request, hidden)
        self._hooks = FlowHooks(flow, addons, thread, gate.limits.addon_timeout)
        self._bodies = BufferedBodies(gate, transaction, self._hooks)
        self._tasks: list[asyncio.Task[None]] = []
        self._trailers: Fields | None = None
        self._redirected = False  # An addon has changed the destination, method or target.
        self._lacks_close_notify = False
        self._spawn(self._request_step)

    # The transaction calls these.

    def request_body(self, data: bytes, last: bool) -> None:
        self._upload.put(data, last)

    def pause_request(self, paused: bool) -> None:
        self._upload.pause(paused)

    def response_head(self, response: ResponseHead) -> None:
        self._spawn(self._response_step, response)

    def response_body(self, data: bytes, last: bool, trailers: Fields | None) -> None:
        self._trailers = trailers
        self._download.put(data, last)

    def response_ended_without_close_notify(self, data: bytes) -> None:
        self._lacks_close_notify = True
        self._download.put(data, True)

    def response_failed(self, refusal: Refusal) -> None:
        self._download.fail(refusal)

    def pause_response(self, paused: bool) -> None:
        self._download.pause(paused)

    def redact(self, refusal: Refusal) -> None:
        by_policy = refusal.verdict == "deny" and refusal.reason not in _ADDONS_OWN_REFUSALS
        if self._redirected and by_policy:
            refusal.message, refusal.fix = "An addon changed it into a forbidden request.", None

    def close(self, event: Event, refusal: Refusal | None) -> None:
        hooks = self._hooks
        self._bodies.release()
        for task in self._tasks:
            task.cancel()
        if self._redirected and not event.detail:
            event.detail = f"an addon changed a request to {self._first_verdict.site.host}"
        if hooks.author and not refusal:
            if (event.status or 0) >= 400:
                event.verdict, event.reason, event.rule = "deny", Reason.ADDON_REFUSED, None
                event.detail = hooks.author
            else:
                event.detail = event.detail or f"answered by {hooks.author}"
        hooks.flow.live = False
        if refusal or hooks.flow.websocket:
            self._gate.spawn(hooks.finish(refusal), self._transaction.account)

    # The first step.

    async def _request_step(self) -> None:
        hooks = self._hooks
        plan = await hooks.plan("request")
        if not hooks.author:
            message = hooks.flow.request
            await self._read_request_body(plan, message)
            had_body = message.raw_content is not None
            # This hook runs before a streamed body too, since a refusal afterwards is too late.
            await hooks.run("request")
            if not hooks.author:
                self._forward(plan, had_body)
                return
        self._discard_upload()
        await self._send_whole_response(None)

    async def _read_request_body(self, plan: BodyPlan, message: http.Request) -> None:
        if message.raw_content is not None:
            return  # An addon has already put a body of its own in its place.
        if self._request.length == 0:
            message.raw_content = b""
        elif plan.readers:
            self._bodies.check_size(self._request.length or 0, plan)
            if self._request.expects_continue:
                self._transaction.deliver_continue()
                self._request = replace(self._request, expects_continue=False)
            await self._bodies.read_into(message, plan, self._upload)

    def _forward(self, plan: BodyPlan, had_body: bool) -> None:
        """Has the request judged again as the addons left it, and starts its body."""
        asked, message, site = self._request, self._hooks.flow.request, self._first_verdict.site
        with self._hooks.validating():
            body = flows.content_of(message)
            if had_body and body is None:
                raise ValueError
            length = len(body) if body is not None else None if plan.filters else asked.length
            client_info = self._transaction.exchange.client_info
            tunnel, request = flows.request_from(message, length, asked, client_info)
        if not asked.expects_continue and b"\nexpect:" in request.fields.lower():
            request.fields = without(request.fields, b"expect")
        before = (site.scheme, site.host, site.port, asked.method, asked.target)
        after = (tunnel.protocol, tunnel.host, tunnel.port, request.method, request.target)
        self._redirected = before != after
        self._transaction.replace_request(request, tunnel)
        if body is None:
            self._spawn(self._stream, plan, self._upload, self._transaction.forward_body)
            return
        if body:
            self._spawn(self._upload.send, body, True, self._transaction.forward_body)
        self._discard_upload()

    def _discard_upload(self) -> None:
        """Reads past a body that an addon has replaced, or has answered without reading."""
        if not self._upload.ended and self._request.length != 0:
            self._spawn(self._stream, _UNFILTERED, self._upload, lambda data, last: None)

    # The second step.

    async def _response_step(self, head: ResponseHead) -> None:
        hooks, flow = self._hooks, self._hooks.flow
        flow.response = flows.new_response(head)
        plan = await hooks.plan("response")
        assert flow.response is not None
        if flow.response.raw_content is not None and head.status != 101:
            self._transaction.release_origin()  # An addon has replaced the body.
        elif head.status == 101 or (head.length == 0 and not head.trailers_may_follow):
            flow.response.raw_content = b""
        elif plan.readers:
            self._bodies.check_size(head.length or 0, plan)
            await self._bodies.read_into(flow.response, plan, self._download)
            if self._lacks_close_notify:
                raise Refusal(Reason.UPSTREAM_CLOSED, "it ended without TLS's close_notify")
            self._show_end(flow.response)
        else:
            await self._stream_response(plan, head, flow.response)
            return
        await hooks.run("response")
        if hooks.author:
            self._transaction.release_origin()
            await self._send_whole_response(None)
        elif head.status == 101:
            await self._relay_websocket(head, flow.response)
        else:
            await self._send_whole_response(head)

    async def _send_whole_response(self, head: ResponseHead | None) -> None:
        """`head` is the origin's, unless an addon has made the response."""
        hooks, message = self._hooks, self._hooks.flow.response
        assert message is not None
        with hooks.validating():
            body = flows.content_of(message)
            if body is None:
                raise ValueError
            self._trailers = flows.trailers_of(message)
            length = None if self._trailers else len(body)
            response = flows.response_from(message, length, self._request.method, head)
        if hooks.author and response.status >= 400:
            response.fields += b"X-Gatekeeper-Reason: addon_refused\r\n"
        self._deliver_head(response)
        await self._download.send(b"" if response.length == 0 else body, True, self._deliver_body)

    async def _stream_response(
        self, plan: BodyPlan, head: ResponseHead, message: http.Response
    ) -> None:
        hooks, download = self._hooks, self._download
        with hooks.validating():
            length = None if plan.filters else head.length
            response = flows.response_from(message, length, self._request.method, head)
        self._deliver_head(response)
        author, remaining = hooks.author, response.length
        # The last piece is kept back, so that a refusal by the last hook still reaches the client.
        while True:
            data, last = await download.get()
            data = await hooks.filter(plan, data, last) if response.length != 0 else b""
            remaining = remaining and remaining - len(data)
            if last or (remaining == 0 and data):
                break
            await download.send(data, False, self._deliver_body)
        while not last:  # In HTTP/2, the end can follow the last byte.
            _, last = await download.get()
        self._show_end(message)
        await hooks.run("response")
        if hooks.author != author or hooks.flow.response is not message:
            raise Refusal(Reason.ADDON_REFUSED, hooks.author)
        with hooks.validating():
            self._trailers = flows.trailers_of(message)
        await download.send(data, not self._lacks_close_notify, self._deliver_body)
        if self._lacks_close_notify and self._is_open:
            self._transaction.deliver_end_without_close_notify()

    async def _relay_websocket(self, head: ResponseHead, message: http.Response) -> None:
        hooks, to_origin = self._hooks, self._transaction.forward_body
        with hooks.validating():
            response = flows.response_from(message, None, self._request.method, head)
        if self._reads_messages:
            limit = self._gate.limits.held_body_bytes
            messages = websocket.MessageHooks(hooks, limit, self._bodies.charge)
            await hooks.run("websocket_start")
            self._deliver_head(response)
            self._spawn(messages.relay, self._upload, True, to_origin)
            await messages.relay(self._download, False, self._deliver_body)
        else:
            self._deliver_head(response)
            self._spawn(self._stream, _UNFILTERED, self._upload, to_origin)
            await self._stream(_UNFILTERED, self._download, self._deliver_body)

    def _show_end(self, message: http.Response) -> None:
        message.timestamp_end = time.time()
        if self._trailers:
            message.trailers = http.Headers(unpack(self._trailers))

    def _deliver_head(self, response: ResponseHead) -> None:
        """Reads the addons' head as strictly as an origin's, and for the client's own request."""
        method, asked = self._request.method, self._first_verdict.headers
        self._delivered_headers = heads.read_response(response, method, asked, shows_secret=False)
        if self._is_open:
            self._transaction.deliver_head(response)

    def _deliver_body(self, data: bytes, last: bool) -> None:
        trailers = self._trailers if last else None
        if self._is_open:
            trailers = trailers and heads.read_trailers(trailers, self._delivered_headers)
            self._transaction.deliver_body(data, last, trailers)

    # Both steps use these.

    @property
    def _is_open(self) -> bool:
        """A task that has ended its own transaction runs on until it next has to wait."""
        return self._transaction.state is not TransactionState.DONE

    def _spawn(self, work: Callable[..., Coroutine[Any, Any, None]], *arguments: Any) -> None:
        async def run() -> None:
            try:
                await work(*arguments)
            except Exception as error:
                self._transaction.crashed(error)

        if self._is_open:
            self._tasks.append(self._gate.spawn(run(), self._transaction))

    async def _stream(self, plan: BodyPlan, queue: BodyQueue, write: Write) -> None:
        last = False
        while not last:
            data, last = await queue.get()
            await queue.send(await self._hooks.filter(plan, data, last), last, write)
