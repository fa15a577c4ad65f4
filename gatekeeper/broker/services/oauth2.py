"""OAuth 2.0 client credentials and refresh tokens, through Authlib."""

from collections.abc import Mapping
from contextlib import suppress
from time import time
from typing import Any

from authlib.integrations.base_client import OAuthError
from authlib.integrations.requests_client import OAuth2Session
from requests import HTTPError, Response

from gatekeeper.broker.fetched import FetchedSource, Inputs, Lease, json_object
from gatekeeper.broker.service_client import CALL_SECONDS, ServiceClient
from gatekeeper.broker.services.chain import RefreshTokenChain
from gatekeeper.broker.services.session import route_through
from gatekeeper.broker.services.tokens import lease_in, refusal
from gatekeeper.broker.sources import Source, Unavailable
from gatekeeper.policy.sources import OAuth2

# Giving up on a slow answer would lose the refresh token in it.
_ROTATION_SECONDS = 60.0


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
        with RefreshTokenChain(self.services.state, inputs["refresh_token"]) as chain:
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
        client = OAuth2Session(spec.client_id, secret, method, scope=scope)
        route_through(client, self.services, _ROTATION_SECONDS if chain else CALL_SECONDS)
        targets = {"audience": spec.audience, "resource": spec.resource}
        form: dict[str, Any] = {key: text for key, text in targets.items() if text}
        try:
            if chain is None:
                answer = client.fetch_token(spec.url, grant_type="client_credentials", **form)
            else:
                client.register_compliance_hook("refresh_token_response", lambda r: _keep(r, chain))
                answer = client.refresh_token(spec.url, chain.token, **form)
        except OAuthError as error:
            raise refusal({"error": error.error}) from None
        except HTTPError as error:
            status = getattr(error.response, "status_code", None)
            raise Unavailable(f"the endpoint answered {status}") from None
        except ValueError:
            raise refusal(None) from None
        return lease_in(answer, start)


def _keep(response: Response, chain: RefreshTokenChain) -> Response:
    """Save the new refresh token, before anything else in the answer can be found wrong."""
    with suppress(Unavailable):
        if isinstance(token := json_object(response.content, "").get("refresh_token"), str):
            chain.advance(token)
    return response
