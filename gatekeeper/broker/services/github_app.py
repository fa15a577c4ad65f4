"""A GitHub App's installation tokens: narrowed, for one sandbox, and revoked when it ends."""

import asyncio
import json
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial
from time import time
from typing import Any
from weakref import WeakKeyDictionary

import jwt

from gatekeeper.broker.fetched import FetchedSource, Inputs, Lease, field_of, json_object
from gatekeeper.broker.service_client import RateLimited, ServiceClient, ServiceResponse
from gatekeeper.broker.sources import Source, Unavailable
from gatekeeper.operator_output import say
from gatekeeper.policy.sources import GitHubApp

# GitHub takes a JWT that lasts ten minutes at most, and advises dating it back for clock drift.
_JWT_AGE, _JWT_LIFE = 60, 480
_REVOKE_PAUSES = (0, 1, 3)
_LONGEST_REVOKE_PAUSE = 30  # A gate that is stopping cannot wait much longer.
_UNSTATED_PAUSE = 60  # GitHub asks for this much after a rate limit that names no time.
_CAUSES = {
    401: "check the app's ID and private key, and this machine's clock",
    403: "the installation is suspended",
    404: "the app is not installed for that repository",
    422: "the installation lacks one of the repositories or permissions",
}
# Loading a key takes 50 ms, so all sandboxes' tokens share one, for as long as its source lives.
_keys = WeakKeyDictionary[Source, tuple[str, Any]]()
# A rate limit is the app's, so it holds for all sandboxes. The key is the API's URL and the app.
_limited_until: dict[tuple[str, str], float] = {}


class InstallationToken(FetchedSource[GitHubApp]):
    has_side_effects = new_on_each_fetch = True

    def __init__(
        self, spec: GitHubApp, inputs: Mapping[str, Source], services: ServiceClient
    ) -> None:
        super().__init__(spec, inputs, services)
        # A token that has been replaced still works until it expires.
        self._minted: list[Lease] = []

    async def call[T](self, work: Callable[[], T]) -> T:
        async with self.services.call_slots(self.spec.url):
            return await super().call(work)

    def fetch(self, inputs: Inputs) -> Lease:
        app = self.spec.url, self.spec.app
        if (seconds := _limited_until.get(app, 0) - time()) > 0:
            raise RateLimited("GitHub", seconds)
        try:
            return self._mint(inputs)
        except RateLimited as limit:
            _limited_until[app] = time() + limit.seconds
            raise

    def _mint(self, inputs: Inputs) -> Lease:
        spec, start = self.spec, time()
        claims = {"iss": spec.app, "iat": int(start) - _JWT_AGE, "exp": int(start) + _JWT_LIFE}
        try:
            login = jwt.encode(claims, self._key(inputs["private_key"]), "RS256")
        except (jwt.PyJWTError, ValueError, TypeError):
            raise Unavailable("private_key: is not an unencrypted RSA key in PEM form") from None
        found = _document(self._send("GET", f"/repos/{spec.repos[0]}/installation", login))
        names = [repo.partition("/")[2] for repo in spec.repos]
        body = json.dumps({"repositories": names, "permissions": dict(spec.permissions)})
        path = f"/app/installations/{int(field_of(found, 'id'))}/access_tokens"
        answer = self._send("POST", path, login, body)
        minted = _document(answer)
        expiry = datetime.fromisoformat(field_of(minted, "expires_at").decode()).timestamp()
        lease = Lease(field_of(minted, "token"), start, expiry - answer.clock())
        self._minted = [*self._alive(), lease]
        return lease

    def _key(self, text: str) -> Any:
        source = self._inputs["private_key"]
        loaded = _keys.get(source)
        if loaded is None or loaded[0] != text:
            loaded = _keys[source] = text, jwt.get_algorithm_by_name("RS256").prepare_key(text)
        return loaded[1]

    async def close(self) -> None:
        await super().close()
        await asyncio.gather(*(self._revoke(lease.value.decode()) for lease in self._alive()))

    def _alive(self) -> list[Lease]:
        return [lease for lease in self._minted if time() < lease.start + lease.seconds + _JWT_AGE]

    async def _revoke(self, token: str) -> None:
        asked = 0.0
        for pause in _REVOKE_PAUSES:
            await asyncio.sleep(max(pause, asked))
            try:
                answer = await self.call(
                    partial(self._send, "DELETE", "/installation/token", token)
                )
            except Unavailable as error:
                cause, asked = str(error), error.seconds if isinstance(error, RateLimited) else 0
                if asked > _LONGEST_REVOKE_PAUSE:
                    break
                continue
            if answer.status in (204, 401):  # A 401 means that the token no longer works.
                return
            cause = f"GitHub answered {answer.status}"
        what = f"a token for {self.spec.repos[0]} was not revoked, and lasts until it expires"
        say(f"{what}: {cause}")

    def _send(self, method: str, path: str, login: str, body: str | None = None) -> ServiceResponse:
        headers = {
            "Authorization": f"Bearer {login}",
            "Accept": "application/vnd.github+json",
            "Content-Type": "application/json",
            "User-Agent": "gatekeeper",
        }
        return self.services.send(method, self.spec.url + path, headers, body)


def _document(answer: ServiceResponse) -> dict[str, Any]:
    if answer.status == 429 or (answer.status == 403 and b"rate limit" in answer.body):
        raise RateLimited("GitHub", _UNSTATED_PAUSE)
    if answer.status not in (200, 201):
        cause = f": {_CAUSES[answer.status]}" if answer.status in _CAUSES else ""
        raise Unavailable(f"GitHub answered {answer.status}{cause}")
    return json_object(answer.body, "GitHub's answer")
