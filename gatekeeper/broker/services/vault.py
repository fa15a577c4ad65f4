"""HashiCorp Vault and OpenBao, through hvac."""

import json
from time import time
from typing import Any

import hvac
import requests
from hvac.exceptions import Forbidden, InvalidPath, InvalidRequest, VaultDown, VaultError

from gatekeeper.broker.fetched import FetchedSource, Inputs, Lease, field_of
from gatekeeper.broker.services.session import route_through
from gatekeeper.broker.services.vault_login import kept_login
from gatekeeper.broker.sources import Unavailable
from gatekeeper.policy.sources import VaultPath

_CAUSES = {
    Forbidden: "permission denied, or the token has expired (403)",
    InvalidPath: "no such path (404)",
    InvalidRequest: "the request or login was rejected (400)",
    VaultDown: "it is sealed or down (503)",
}
_LAGGING = 412  # A standby has not yet seen the write that made the token or the secret.


class VaultSecret(FetchedSource[VaultPath]):
    def fetch(self, inputs: Inputs) -> Lease:
        spec, start = self.spec, time()
        session = route_through(requests.Session(), self.services, retry_on=_LAGGING)
        session.hooks["response"].append(_refuse_if_lagging)
        token, namespace = inputs.get("token", ""), spec.namespace or None
        client = hvac.Client(spec.url, token, session=session, namespace=namespace)
        try:
            if token:
                answer: Any = client.read(spec.path)
                value = self._value_in(answer)
                login_life = _token_life(client) if answer.get("lease_id") else 0
            else:
                with kept_login(client, spec, inputs, self.services.state) as login:
                    answer = login.read(spec.path)
                    value, login_life = self._value_in(answer), login.end - start
        except VaultError as error:
            raise Unavailable(_CAUSES.get(type(error), type(error).__name__)) from None
        # Vault revokes a lease with the token that took it. Reading a stored secret before the
        # login ends also renews that login in time.
        lives = _life_of(answer) or spec.refresh, login_life
        return Lease(value, start, min(filter(None, lives)))

    def _value_in(self, answer: object) -> bytes:
        if not isinstance(answer, dict) or not (data := answer.get("data")):
            hint = "in a version 2 store, a path reads MOUNT/data/NAME"
            raise Unavailable(f"nothing is stored at {self.spec.path} ({hint})")
        if data.keys() == {"data", "metadata"}:
            data = data["data"]
        return field_of(data, self.spec.field) if self.spec.field else _whole(data)


def _refuse_if_lagging(response: requests.Response, **_: Any) -> None:
    if response.status_code == _LAGGING:
        raise Unavailable("this standby lags behind (412); name the active node")


def _life_of(answer: dict[str, Any]) -> int:
    """Returns how long the secret lasts, or 0 for one that is only stored."""
    if answer.get("lease_id"):
        return int(answer["lease_duration"])
    data = answer["data"]  # A static role's password lasts until its next rotation.
    return max(int(data.get("ttl", 0)), 1) if {"last_vault_rotation", "ttl"} <= data.keys() else 0


def _token_life(client: Any) -> float:
    """Returns 0 for a token that does not end, or that may not look itself up."""
    try:
        return int(client.auth.token.lookup_self()["data"].get("ttl", 0))
    except Forbidden:
        return 0


def _whole(data: dict[str, Any]) -> bytes:
    if len(data) == 1:
        return field_of(data, next(iter(data)))
    if "secret_key" in data:
        return json.dumps(data).encode()  # These fields are an AWS login.
    raise Unavailable("the secret has several fields; choose one with field:")
