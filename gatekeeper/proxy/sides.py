"""The two ends of a trip, whatever their version of HTTP."""

from typing import Protocol

from gatekeeper.exchange.message import Fields, RequestHead, ResponseHead
from gatekeeper.exchange.refusal import Refusal


class ClientSide(Protocol):
    """Writes a response to the sandbox."""

    def send_interim(self, response: ResponseHead) -> None: ...

    def send_head(self, response: ResponseHead) -> None: ...

    def send_body(self, data: bytes, last: bool, trailers: Fields | None = None) -> None: ...

    def finish(self) -> None:
        """The trip is over and its response is whole."""

    def cut(self, at_once: bool) -> None:
        """The trip is over, and the client must not take its response for whole."""

    def end_unannounced(self) -> None:
        """Ends a body as its origin did: by closing without TLS's close_notify."""

    def pause(self, paused: bool) -> None: ...


class RequestSink(Protocol):
    """What a client side calls."""

    def start(self) -> None:
        """Also fills in the request's framing, for the caller to read the body by."""

    def request_body(self, data: bytes, last: bool) -> None: ...

    def client_congested(self, full: bool) -> None: ...

    def stop(self, refusal: Refusal) -> None: ...


class OriginSide(Protocol):
    """Writes a request to the origin."""

    address: str | None
    reused: bool

    @property
    def unsent(self) -> int:
        """Bytes of the request that `release` would drop."""

    def send_head(self, request: RequestHead, sink: "ResponseSink") -> None: ...

    def send_body(self, data: bytes, last: bool) -> None: ...

    def release(self) -> None:
        """The trip is over. The connection is kept only if both messages were whole."""

    def pause(self, paused: bool) -> None: ...


class ResponseSink(Protocol):
    """What an origin side calls."""

    def response_head(self, response: ResponseHead) -> None:
        """Also fills in the response's framing, for the caller to read the body by."""

    def response_body(self, data: bytes, last: bool, trailers: Fields | None = None) -> None: ...

    def response_unannounced(self) -> None:
        """A body that ends at the close has ended, without TLS's close_notify."""

    def origin_congested(self, full: bool) -> None: ...

    def origin_left(self, unprocessed: bool) -> None:
        """It closed or reset. `unprocessed`: it has said that it did not act on the request."""

    def stop(self, refusal: Refusal) -> None: ...
