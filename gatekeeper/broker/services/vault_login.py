"""Keeps and renews one Vault login for all the secrets that name it."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from time import time
from typing import Any

from hvac.exceptions import Forbidden, InvalidRequest

from gatekeeper.broker.fetched import Inputs, Lease
from gatekeeper.broker.services.chain import RefreshTokenChain
from gatekeeper.broker.sources import Unavailable
from gatekeeper.policy.sources import VaultPath

_RENEW_AT = 0.5
_ENDLESS = 365 * 86400  # This stands for the life of a token that does not end.

_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
_in_memory: dict[str, Lease] = {}


class VaultLogin:
    def __init__(
        self, client: Any, spec: VaultPath, inputs: Inputs, kept: dict[str, Lease], name: str
    ) -> None:
        """The token is `kept[name]`."""
        self._client, self._spec, self._inputs = client, spec, inputs
        self._kept, self._name = kept, name

    @property
    def end(self) -> float:
        token = self._kept[self._name]
        return token.start + token.seconds

    def read(self, path: str) -> Any:
        token = self._kept.get(self._name)
        if token and time() < self.end:
            self._client.token = token.value.decode()
            if time() > token.start + token.seconds * _RENEW_AT:
                self._extend(token)
            try:
                return self._client.read(path)
            except Forbidden:
                if self._is_valid():  # A new login would be refused the path too.
                    raise
        self._log_in()
        return self._client.read(path)

    def _extend(self, token: Lease) -> None:
        """Renews it, or replaces it near its maximum life. If both fail, it still has some left."""
        start = time()
        with suppress(Forbidden, InvalidRequest):
            if self._keep(self._client.auth.token.renew_self(), start).seconds >= token.seconds:
                return
        with suppress(Forbidden, InvalidRequest):
            self._log_in()

    def _is_valid(self) -> bool:
        try:
            self._client.auth.token.lookup_self()
        except Forbidden:
            return False
        return True

    def _log_in(self) -> None:
        spec, inputs, auth, start = self._spec, self._inputs, self._client.auth, time()
        if "jwt" in inputs:
            # Kubernetes and JWT logins are the same call, at another mount.
            mount = spec.auth_mount or "kubernetes"
            answer = auth.kubernetes.login(spec.role, inputs["jwt"], mount_point=mount)
        else:
            mount = spec.auth_mount or "approle"
            answer = auth.approle.login(spec.role, inputs["secret_id"], mount_point=mount)
        self._keep(answer, start)

    def _keep(self, answer: Any, start: float) -> Lease:
        seconds = answer["auth"]["lease_duration"] or _ENDLESS
        token = self._kept[self._name] = Lease(self._client.token.encode(), start, seconds)
        return token


@contextmanager
def kept_login(client: Any, spec: VaultPath, inputs: Inputs, state: Path) -> Iterator[VaultLogin]:
    """A secret ID may be good for one login only, so workers share that through the state folder.

    A JWT can be used again, so its login stays in memory, as does any where that folder is
    read-only.
    """
    name = repr((spec.url, spec.namespace, spec.auth_mount, spec.role, spec.jwt, spec.secret_id))
    with _locks[name], ExitStack() as stack:
        kept = _in_memory
        if secret_id := inputs.get("secret_id"):
            with suppress(Unavailable):
                chain = stack.enter_context(RefreshTokenChain(state, f"{spec.role}\0{secret_id}"))
                chain.save()  # No secret ID is spent on a login that cannot be saved there.
                stack.callback(_save, chain)
                kept, name = chain.leases, repr((spec.url, spec.namespace, spec.auth_mount))
        yield VaultLogin(client, spec, inputs, kept, name)


def _save(chain: RefreshTokenChain) -> None:
    with suppress(Unavailable):
        chain.save()
