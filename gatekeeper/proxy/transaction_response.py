"""A transaction's second half, from the origin's first head to the client's last byte."""

from gatekeeper.exchange.message import NO_FIELDS, Fields, RequestHead, ResponseHead
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.proxy.activities import (
    RESTART,
)
from gatekeeper.proxy.transaction_base import TransactionBase
from gatekeeper.proxy.transaction_state import TransactionState
from gatekeeper.reasons import Reason

_MAX_INTERIM = 1000

# Every request meets these, and a global is found much faster than an enum's member.
_SENDING_RESPONSE = TransactionState.SENDING_RESPONSE
_FINISHING_UPLOAD = TransactionState.FINISHING_UPLOAD
_DONE = TransactionState.DONE


class ResponseSteps(TransactionBase):
    __slots__ = ()

    # The response, as it comes from the origin.

    def response_head(self, response: ResponseHead) -> None:
        sent_body, self._queue = self._queue, None
        if sent_body is not None and not (self._origin_body_ended and response.status >= 200):
            self.exchange.forget_body(sent_body)
            sent_body = None
        self.deadline = RESTART
        if response.status == 401 and (credentials := self.exchange.verdict.credentials):
            self._gate.secret_store.rejected(credentials.used.values())
        self.exchange.read_response(response, sent_body)
        if response.status < 200 and response.status != 101:
            self._interim_count += 1
            if self._interim_count > _MAX_INTERIM:
                raise Refusal(Reason.BAD_RESPONSE, "its interim responses do not end")
            self.request.expects_continue &= response.status != 100
            self._client.send_interim(response)
        elif not ((held := self.exchange.token_response) and held.holds_head):
            self._pass_head(response)

    def _pass_head(self, response: ResponseHead) -> None:
        if self._addons is None:
            self.deliver_head(response)
        else:
            self.state = TransactionState.RESPONSE_HOOKS
            self._origin_body_ended &= response.status != 101
            self._addons.response_head(response)

    def response_body(self, data: bytes, last: bool, trailers: Fields | None = None) -> None:
        exchange = self.exchange
        if exchange.token_response:
            if (sealed := self._hold_for_sealing(data, last)) is None:
                return
            data = sealed
        elif exchange.scrubber:
            data = exchange.scrubber.feed(data, last)
        trailers = trailers and exchange.read_trailers(trailers)
        if self._addons is None:
            self.deliver_body(data, last, trailers)
            return
        self.deadline = RESTART
        self._addons.response_body(data, last, trailers)
        if last and self._origin_has_request():
            self.release_origin()  # The connection need not wait for the response hooks.

    def _hold_for_sealing(self, data: bytes, last: bool) -> bytes | None:
        """Returns None while a response is held. Then its head goes on, and this is its body."""
        exchange, held = self.exchange, self.exchange.token_response
        assert held is not None
        self.deadline = RESTART
        body = exchange.seal_tokens(data, last)
        if body is None or self._charged_bytes:
            self.charge(len(held.held) if body is None else 0)
        if body is None:
            return None
        body = exchange.scrubber.feed(body, last) if exchange.scrubber else body
        if held.holds_head:
            self._pass_head(held.head)
        return None if self.state is _DONE else body

    def response_ended_without_close_notify(self) -> None:
        exchange = self.exchange
        if not exchange.token_response:
            data = exchange.scrubber.feed(b"", True) if exchange.scrubber else b""
        elif (sealed := self._hold_for_sealing(b"", True)) is None:
            return
        else:
            data = sealed
        if self._addons is None:
            self.deliver_body(data, False)
            self.deliver_end_without_close_notify()
        else:
            self.release_origin()
            self._addons.response_ended_without_close_notify(data)

    def origin_failed(self, refusal: Refusal) -> None:
        responding = self.state in (TransactionState.RESPONSE_HOOKS, _SENDING_RESPONSE)
        if self._addons and responding and refusal.verdict == "error":
            self.release_origin()
            self._addons.response_failed(refusal)
        else:
            self.stop(refusal)

    # The response, as it goes to the client.

    def deliver_continue(self) -> None:
        self._client.send_interim(ResponseHead(100, b"Continue", "1.1", NO_FIELDS))

    def deliver_head(self, response: ResponseHead) -> None:
        self.state, self.deadline = _SENDING_RESPONSE, RESTART
        self.exchange.status, self._response_length = response.status, response.length
        if self._charged_bytes and not self._sender:
            self.charge(0)
        if response.status == 101:  # The client's frames now flow as if they were a body.
            self._client_body_ended = self._origin_body_ended = False
        self._client.send_head(response)

    def deliver_body(self, data: bytes, last: bool, trailers: Fields | None = None) -> None:
        self.exchange.received += len(data)
        self._client.send_body(data, last, trailers)
        if not last:
            self.deadline = RESTART
        elif self._client_body_ended and self._origin_has_request():
            self._finish()
        elif wants_the_rest(self.request, self.exchange.status or 0):
            self.state = _FINISHING_UPLOAD
            self._finish_if_uploaded()
        else:
            self._finish()

    def deliver_end_without_close_notify(self) -> None:
        self._end(None)
        self._client.end_without_close_notify()


def wants_the_rest(request: RequestHead, status: int) -> bool:
    """Says whether an origin that answers before the body has ended still gets the rest of it."""
    return 200 <= status < 300 and not request.expects_continue
