"""OAuth 2.0 client credentials and refresh tokens, through Authlib."""

from collections.abc import Mapping
from contextlib import suppress
from time import time
from typing import Any

from authlib.integrations.requests_client import OAuth2Session
from requests import Response

from gatekeeper.broker.fetched import FetchedSource, Inputs, Lease, json_object
from gatekeeper.broker.service_client import CALL_SECONDS, ServiceClient
from gatekeeper.broker.services.chain import RefreshTokenChain
from gatekeeper.broker.services.session import route_through
from gatekeeper.broker.services.tokens import lease_in, refusal
from gatekeeper.broker.sources import Source, Unavailable
from gatekeeper.policy.sources import OAuth2, takes_handed_over

# Giving up on a slow answer would lose the refresh token in it.
_ROTATION_SECONDS = 60.0


class _TokenSession(OAuth2Session):
    """Authlib takes any `error` key for a failure, even a null one, so it only sends."""

    reply: Response

    def parse_response_token(self, resp: Response) -> Any:
        self.reply = resp
        return {"refresh_token": ""}  # Authlib would otherwise fill one in.


class AccessToken(FetchedSource[OAuth2]):
    def __init__(self, spec: OAuth2, inputs: Mapping[str, Source], services: ServiceClient) -> None:
        super().__init__(spec, inputs, services)
        # A chain's access token is shared with other processes.
        self.has_side_effects, self.new_on_each_fetch = (
            bool(spec.refresh_token),
            not spec.refresh_token,
        )

    def fetch(self, inputs: Inputs) -> Lease:
        if "refresh_token" not in inputs:
            return self._ask(inputs, None)
        first, handed_over = inputs["refresh_token"], takes_handed_over(self.spec)
        with RefreshTokenChain(self.services.state, first, handed_over) as chain:
            lease = chain.leases.get(str(self.spec))
            if lease and lease.start > self.dropped_at and time() < lease.renewal:
                return lease  # Another process has fetched it already.
            chain.save()  # No token is spent unless its successor can be saved.
            lease = chain.leases[str(self.spec)] = self._ask(inputs, chain)
            with suppress(Unavailable):
                chain.save()
            return lease

    def _ask(self, inputs: Inputs, chain: RefreshTokenChain | None) -> Lease:
        spec, start, secret = self.spec, time(), inputs.get("client_secret")
        method = f"client_secret_{spec.client_auth}" if secret else "none"
        scope = " ".join(spec.scopes) or None
        client = _TokenSession(spec.client_id, secret, method, scope=scope)
        route_through(client, self.services, _ROTATION_SECONDS if chain else CALL_SECONDS)
        targets = {"audience": spec.audience, "resource": spec.resource}
        form: dict[str, Any] = {key: text for key, text in targets.items() if text}
        if chain is None:
            client.fetch_token(spec.url, grant_type="client_credentials", **form)
        else:
            client.refresh_token(spec.url, chain.token, **form)
        answer: dict[str, Any] = {}
        with suppress(Unavailable):
            answer = json_object(client.reply.content, "")
        # The new refresh token is saved before anything else in the answer can be found wrong.
        if chain and isinstance(token := answer.get("refresh_token"), str):
            chain.advance(token)
        if client.reply.status_code >= 500:
            raise Unavailable(f"the endpoint answered {client.reply.status_code}")
        if answer.get("error"):
            raise refusal(answer)
        return lease_in(answer, start, spec.refresh)
