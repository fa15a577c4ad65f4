"""HashiCorp Vault and OpenBao, through hvac."""

import json
from contextlib import suppress
from time import time
from typing import Any

import hvac
import requests
from hvac.exceptions import Forbidden, InvalidPath, InvalidRequest, VaultDown, VaultError

from gatekeeper.broker.fetched import FetchedSource, Inputs, Lease, field_of
from gatekeeper.broker.services.session import route_through
from gatekeeper.broker.sources import Unavailable
from gatekeeper.policy.sources import VaultPath

_CAUSES = {
    Forbidden: "permission denied, or the token has expired (403)",
    InvalidPath: "no such path (404)",
    InvalidRequest: "the request or login was rejected (400)",
    VaultDown: "it is sealed or down (503)",
}


class VaultSecret(FetchedSource[VaultPath]):
    def fetch(self, inputs: Inputs) -> Lease:
        spec, start = self.spec, time()
        session = route_through(requests.Session(), self.services)
        token, namespace = inputs.get("token", ""), spec.namespace or None
        client = hvac.Client(spec.url, token, session=session, namespace=namespace)
        leased = False
        try:
            login_life = 0 if token else self._log_in(client, inputs)
            answer: Any = client.read(spec.path)
            value = self._value_in(answer)
            leased = bool(answer.get("lease_id"))
        except VaultError as error:
            raise Unavailable(_CAUSES.get(type(error), type(error).__name__)) from None
        finally:
            # Each fetch logs in anew, and Vault would keep each login for 32 days by default.
            if client.token and not (token or leased):
                with suppress(VaultError, Unavailable):
                    client.auth.token.revoke_self()
        # Reading again makes another lease, so one is used until it or its login ends.
        lives = (answer["lease_duration"], login_life) if leased else ()
        return Lease(value, start, min(filter(None, lives), default=spec.refresh))

    def _value_in(self, answer: object) -> bytes:
        if not isinstance(answer, dict) or not (data := answer.get("data")):
            hint = "in a version 2 store, a path reads MOUNT/data/NAME"
            raise Unavailable(f"nothing is stored at {self.spec.path} ({hint})")
        if data.keys() == {"data", "metadata"}:
            data = data["data"]
        return field_of(data, self.spec.field) if self.spec.field else _whole(data)

    def _log_in(self, client: Any, inputs: Inputs) -> int:
        """Returns how long the login lasts."""
        spec = self.spec
        if "jwt" in inputs:
            # Kubernetes and JWT logins are the same call, at another mount.
            mount = spec.auth_mount or "kubernetes"
            answer = client.auth.kubernetes.login(spec.role, inputs["jwt"], mount_point=mount)
        else:
            mount = spec.auth_mount or "approle"
            answer = client.auth.approle.login(spec.role, inputs["secret_id"], mount_point=mount)
        return int(answer["auth"]["lease_duration"])


def _whole(data: dict[str, Any]) -> bytes:
    if len(data) == 1:
        return field_of(data, next(iter(data)))
    if "secret_key" in data:
        return json.dumps(data).encode()  # These fields are an AWS login.
    raise Unavailable("the secret has several fields; choose one with field:")
