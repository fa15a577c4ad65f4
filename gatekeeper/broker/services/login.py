"""The access token of a saved login. The gate renews it, so no sandbox needs a refresh token."""

import json
from base64 import urlsafe_b64decode
from collections.abc import Mapping
from contextlib import suppress
from time import time
from typing import Any

from gatekeeper.broker.fetched import FetchedSource, Inputs, Lease, json_object
from gatekeeper.broker.saved_login import NOT_SIGNED_IN, SavedLogin
from gatekeeper.broker.service_client import ServiceClient
from gatekeeper.broker.services.chain import RefreshTokenChain
from gatekeeper.broker.services.tokens import lease_in, refusal
from gatekeeper.broker.sources import Source, Unavailable
from gatekeeper.policy.sources import SubscriptionLogin
from gatekeeper.state import stamp

# Giving up on a slow answer would lose the refresh token in it.
_ROTATION_SECONDS = 60.0
# A sandbox can provoke a 401, and must not be able to flood the issuer that way.
_REJECTION_PAUSE = 300.0
_HEADERS = {"Content-Type": "application/json", "User-Agent": "gatekeeper"}


class LoginToken(FetchedSource[SubscriptionLogin]):
    has_side_effects = new_on_each_fetch = True

    def __init__(
        self, spec: SubscriptionLogin, inputs: Mapping[str, Source], services: ServiceClient
    ) -> None:
        super().__init__(spec, inputs, services)
        self._saved = SavedLogin(services.state, spec.url)
        self._stamp = stamp(self._saved.path)
        self._rejected, self._rejected_at = b"", 0.0

    def current(self) -> bytes:
        """Signing in again, or forgetting the login, takes effect at the next request."""
        if (now := stamp(self._saved.path)) is None:
            raise Unavailable(NOT_SIGNED_IN)
        if now != self._stamp and self._task is None:
            self._stamp, self._renewal, self._expiry = now, 0.0, 0.0
        return super().current()

    def rejected(self) -> None:
        """An agent renews its login on a 401, which the gate has to do for it."""
        if self.seen and self._task is None and time() > self._rejected_at + _REJECTION_PAUSE:
            self._rejected, self._rejected_at = self.seen[0], time()
            self._renewal = self._expiry = 0.0

    def check(self) -> None:
        self._saved.read()

    def fetch(self, inputs: Inputs) -> Lease:
        record = self._saved.read()
        with self._saved.tokens(record) as chain:
            if not chain.path.exists():
                raise Unavailable(NOT_SIGNED_IN)
            lease = chain.leases.get(self.spec.url)
            if lease and time() < lease.renewal and lease.value != self._rejected:
                return lease  # Another run has renewed it already.
            chain.save()  # No token is spent unless its successor can be saved.
            lease = chain.leases[self.spec.url] = self._renew(record.client_id, chain)
            self._rejected = b""
            with suppress(Unavailable):
                chain.save()
            return lease

    def _renew(self, client_id: str, chain: RefreshTokenChain) -> Lease:
        """It asks in JSON, as the agents themselves do."""
        start = time()
        grant = {
            "grant_type": "refresh_token",
            "refresh_token": chain.token,
            "client_id": client_id,
        }
        reply = self.services.send(
            "POST", self.spec.url, _HEADERS, json.dumps(grant), _ROTATION_SECONDS
        )
        answer = json_object(reply.body, f"the issuer's answer ({reply.status})")
        if isinstance(token := answer.get("refresh_token"), str):
            chain.advance(token)
        if reply.status in (400, 401):
            raise Unavailable(f"{refusal(answer)}; use `gatekeeper login` again")
        return lease_in({"expires_in": _seconds_left(answer, start)} | answer, start)


def _seconds_left(answer: Mapping[str, Any], now: float) -> float | None:
    """Some issuers state a token's life only in its own claims."""
    try:
        claims = json.loads(urlsafe_b64decode(answer["access_token"].split(".")[1] + "=="))
        return seconds if (seconds := float(claims["exp"]) - now) > 0 else None
    except (LookupError, ValueError, TypeError, AttributeError):
        return None
