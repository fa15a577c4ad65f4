"""What the parts of an HTTP transaction call on each other, in any version of HTTP.

Each arrow bears the name of the protocol through which it calls:

    session ──────────────────> transaction ───OriginSide───> HTTP client
            <───ClientSide─────   │     ^   <──ResponseSink──
                       AddonSteps v     │ AddonTarget
                                  addons
"""

from typing import Protocol

from gatekeeper.audit.event import Event
from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.exchange import Exchange
from gatekeeper.exchange.message import Fields, RequestHead, ResponseHead
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.net.shares import Account
from gatekeeper.policy import Site
from gatekeeper.proxy.transaction_state import TransactionState


class ClientSide(Protocol):
    """Writes a response to the sandbox."""

    def send_interim(self, response: ResponseHead) -> None: ...

    def send_head(self, response: ResponseHead) -> None: ...

    def send_body(self, data: bytes, last: bool, trailers: Fields | None = None) -> None: ...

    def finish(self) -> None:
        """The transaction is over, and its response is complete."""

    def abort(self, at_once: bool) -> None:
        """The transaction is over, and the client must not take its response for complete."""

    def end_without_close_notify(self) -> None:
        """Ends a body as its origin did, so that the client can decide whether to trust it."""

    def pause(self, paused: bool) -> None: ...


class OriginSide(Protocol):
    """Writes a request to the origin."""

    address: str | None  # It is unknown if a parent proxy resolved the name.
    reused: bool

    @property
    def unsent(self) -> int:
        """Counts the bytes of the request that `release` would drop."""

    def send_head(self, request: RequestHead, sink: "ResponseSink") -> None: ...

    def send_body(self, data: bytes, last: bool, trailers: Fields | None = None) -> None: ...

    def release(self) -> None:
        """Ends this use. The connection is kept only if both messages were complete."""

    def pause(self, paused: bool) -> None: ...


class ResponseSink(Protocol):
    """Takes an origin's response. A refusal that a method raises comes back as `origin_failed`."""

    exchange: Exchange

    def response_head(self, response: ResponseHead) -> None:
        """Also fills in the response's framing, by which the caller reads the body."""

    def response_body(self, data: bytes, last: bool, trailers: Fields | None = None) -> None: ...

    def response_ended_without_close_notify(self) -> None:
        """A body that ends at the close has ended, but may have been cut short on the way."""

    def origin_congested(self, full: bool) -> None: ...

    def origin_closed(self, unprocessed: bool) -> None:
        """`unprocessed` means that the origin has said that it did not act on the request."""

    def origin_failed(self, refusal: Refusal) -> None: ...


class Upstream(Protocol):
    """Provides connections to origins."""

    def take(self, exchange: Exchange, repeatable: bool) -> OriginSide | None:
        """Returns an open connection that this request may use, if there is one."""

    async def open(self, exchange: Exchange) -> OriginSide: ...

    def distrust(self, site: Site) -> None:
        """Notes that this origin has lost a request on a connection that looked open."""


class AddonSteps(Protocol):
    """Runs the addons' hooks for one transaction."""

    def request_body(self, data: bytes, last: bool) -> None: ...

    def pause_request(self, paused: bool) -> None: ...

    def response_head(self, response: ResponseHead) -> None: ...

    def response_body(self, data: bytes, last: bool, trailers: Fields | None) -> None: ...

    def response_ended_without_close_notify(self, data: bytes) -> None: ...

    def response_failed(self, refusal: Refusal) -> None:
        """Stops the transaction, once the part of the response that has come is passed on."""

    def pause_response(self, paused: bool) -> None: ...

    def redact(self, refusal: Refusal) -> None:
        """Keeps what an addon wrote out of a refusal that the sandbox will read."""

    def close(self, event: Event, refusal: Refusal | None) -> None:
        """Adds the addons' part to the final event, and tells them how the transaction ended."""


class AddonTarget(Protocol):
    """What the addons' steps call on their transaction."""

    state: TransactionState
    deadline: float
    exchange: Exchange
    request: RequestHead

    @property
    def account(self) -> Account: ...

    def stop(self, refusal: Refusal) -> None: ...

    def replace_request(self, request: RequestHead, client_info: ClientInfo) -> None: ...

    def forward_body(self, data: bytes, last: bool) -> None: ...

    def release_origin(self) -> None: ...

    def deliver_continue(self) -> None: ...

    def deliver_head(self, response: ResponseHead) -> None: ...

    def deliver_body(self, data: bytes, last: bool, trailers: Fields | None = None) -> None: ...

    def deliver_end_without_close_notify(self) -> None: ...

    def pause_client(self, paused: bool) -> None: ...

    def pause_origin(self, paused: bool) -> None: ...

    def crashed(self, error: Exception) -> None: ...


class LoadedAddons(Protocol):
    def covers(self, host: str) -> bool: ...

    def begin(self, transaction: AddonTarget, body: bytes | None) -> AddonSteps:
        """Starts the hooks of an allowed request. `body` is given if all of it was held."""

    def check_relay(self, site: Site) -> None:
        """Raises a Refusal if an addon must see the traffic that a relay would hide from it."""
