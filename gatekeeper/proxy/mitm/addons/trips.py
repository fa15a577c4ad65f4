"""The trip on each side of the addons. Neither writes its own audit event."""

from collections.abc import Callable
from typing import Any, cast

from msgspec.structs import replace

from gatekeeper.audit.event import Event
from gatekeeper.broker.store import SecretStore
from gatekeeper.exchange.caller import Caller
from gatekeeper.exchange.exchange import Exchange
from gatekeeper.exchange.message import Request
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
        caller: Caller,
        client: ClientSide,
        request: Request,
        ended: Ended,
    ) -> None:
        super().__init__(origins, caller, client, request)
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
        caller: Caller,
        client: ClientSide,
        request: Request,
        ended: Ended,
    ) -> None:
        super().__init__(origins, caller, client, request, ended)
        gate, sandbox = origins.gate, cast(Sandbox, _Unmetered(caller.sandbox))
        self.exchange = self._exchange = _Unsealed(
            caller, sandbox, request, gate.limits, gate.observe
        )

    def origin_congested(self, full: bool) -> None:
        if self.event is None:  # by then the connection may be serving another request
            super().origin_congested(full)


class _Unsealed(Exchange):
    """Never asks for a secret."""

    def seal(self, vault: SecretStore, body: bytes | None) -> tuple[Request, bytes | None]:
        if body is None:
            return self.request, None
        return replace(self.request, length=len(body), expects_continue=False), body

    def left(self) -> None:
        """No secret has, and the inner trip answers for what is still to be sealed."""
        self._left = True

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
