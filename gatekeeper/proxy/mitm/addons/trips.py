"""The trip on each side of the addons. Neither writes its own audit event."""

from collections.abc import Callable
from typing import Any, cast

from msgspec.structs import replace

from gatekeeper.audit.event import Event
from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.exchange import Exchange
from gatekeeper.exchange.message import RequestHead
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.identity import Sandbox
from gatekeeper.proxy.pool import UpstreamPool
from gatekeeper.proxy.sides import ClientSide
from gatekeeper.proxy.transaction import HttpTransaction

Ended = Callable[[Event], None]


class Leg(HttpTransaction):
    """Hands its event over, and remembers why it was stopped."""

    def __init__(
        self,
        origins: UpstreamPool,
        client_info: ClientInfo,
        client: ClientSide,
        request: RequestHead,
        ended: Ended,
    ) -> None:
        super().__init__(origins, client_info, client, request)
        self.refusal: Refusal | None = None
        self.event: Event | None = None
        self._ended = ended

    def stop(self, refusal: Refusal) -> None:
        if self.event is None:
            self.refusal = refusal
        super().stop(refusal)

    def _record(self, event: Event) -> None:
        self.event = event
        self._ended(event)


class Outer(Leg):
    """Judges the request as the sandbox sent it. Its origin is the stage."""

    replaced = False

    def log_open(self) -> None:
        if not self.replaced:
            origin, self._origin = self._origin, None
            super().log_open()
            self._origin = origin

    def __init__(
        self,
        origins: UpstreamPool,
        client_info: ClientInfo,
        client: ClientSide,
        request: RequestHead,
        ended: Ended,
    ) -> None:
        super().__init__(origins, client_info, client, request, ended)
        gate, sandbox = origins.gate, cast(Sandbox, _Unmetered(client_info.sandbox))
        self.exchange = self._exchange = _Unsealed(
            client_info, sandbox, request, gate.limits, gate.observe
        )

    def _build_upstream_request(self, body: bytes | None) -> tuple[RequestHead, bytes | None]:
        request = self.exchange.request
        if body is None:
            return request, None
        return replace(request, length=len(body), expects_continue=False), body

    def origin_congested(self, full: bool) -> None:
        if self.event is None:  # by then the connection may be serving another request
            super().origin_congested(full)


class _Unsealed(Exchange):
    """Its request goes to the addons, so no secret leaves with it."""

    def event(self, refusal: Refusal | None) -> Event:
        event = super().event(refusal)
        event.secrets = self._attempted_secrets()
        event.secrets_sent = () if event.secrets else None
        return event


class _Unmetered:
    """A sandbox without its quotas: the inner trip counts what really leaves."""

    meter = None

    def __init__(self, sandbox: Sandbox | None) -> None:
        self._sandbox = sandbox

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sandbox, name)
