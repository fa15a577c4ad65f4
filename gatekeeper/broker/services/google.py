"""Access tokens for a Google service account, through google-auth."""

from datetime import UTC
from time import time
from typing import Any

import requests
from google.auth.exceptions import RefreshError
from google.auth.transport.requests import Request
from google.oauth2 import service_account

from gatekeeper.broker.fetched import FetchedSource, Inputs, Lease, json_object
from gatekeeper.broker.services.session import route_through
from gatekeeper.broker.services.tokens import lease_in, refusal
from gatekeeper.broker.sources import Unavailable
from gatekeeper.policy.sources import Google


class ServiceAccount(FetchedSource[Google]):
    new_on_each_fetch = True

    def fetch(self, inputs: Inputs) -> Lease:
        spec, start = self.spec, time()
        # Only this class is used, because other kinds of credential file can name programs and
        # URLs.
        kind: Any = service_account.Credentials
        try:
            account = kind.from_service_account_info(
                json_object(inputs["key"], "the key"),
                scopes=spec.scopes,
                subject=spec.subject or None,
            )
        except ValueError:
            raise Unavailable("the key is not a service account's JSON key") from None
        try:
            account.refresh(Request(route_through(requests.Session(), self.services)))
        except RefreshError as error:
            raise refusal(error.args[-1]) from None
        life = account.expiry and account.expiry.replace(tzinfo=UTC).timestamp() - time()
        return lease_in({"access_token": account.token, "expires_in": life}, start)
