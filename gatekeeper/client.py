"""A client for a gateway's control API.

with Client("127.0.0.1:3129").sandbox("job-17", policy="setup", ttl=600) as sandbox:
    subprocess.run(command, env=sandbox.env)
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from http.client import HTTPException
from pathlib import Path
from typing import TypedDict, Unpack
from urllib.parse import quote, urlencode

import msgspec

from gatekeeper.control.messages import (
    NAME,
    NAME_REQUIREMENT,
    Affected,
    Create,
    CreateToken,
    Failure,
    Grant,
    Hold,
    NamedPolicy,
    NewToken,
    Rule,
    Sandbox,
    Token,
    TokenScope,
    Update,
)
from gatekeeper.control_address import ControlAddress
from gatekeeper.quota import Quota, Rate

__all__ = [
    "Client",
    "ControlError",
    "Grant",
    "NotFound",
    "Quota",
    "Rate",
    "Sandbox",
    "TokenScope",
    "Unreachable",
]

TRUST_FILES = ("ca.pem", "bundle.pem", "truststore.p12", "ssh_known_hosts", "ssh-connect")


class ControlError(Exception):
    """A call failed. `status` is the API's, if it answered."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class NotFound(ControlError):
    """No live sandbox or token has that name."""


class Unreachable(ControlError):
    """The gateway or its store gave no answer. The change may or may not have been made."""


class Terms(TypedDict, total=False):
    ttl: float
    params: dict[str, str]
    allow: list[Rule]
    deny: list[Rule]
    labels: dict[str, str]
    values: dict[str, str]
    quota: Quota
    trust_dir: str
    tls: bool


class NewTerms(Terms, total=False):
    sources: list[str]


class ChangedTerms(Terms, total=False):
    remove_deny: list[Rule]
    withdraw: list[str]


class Client:
    """Threads may share a client. It follows no redirect and uses no proxy."""

    def __init__(
        self,
        control: str | None = None,
        token: str | None = None,
        *,
        ca_file: Path | None = None,
        timeout: float = 30,
    ) -> None:
        """The defaults are GATEKEEPER_CONTROL and GATEKEEPER_CONTROL_TOKEN."""
        control = control or os.environ.get("GATEKEEPER_CONTROL", "")
        token = token or os.environ.get("GATEKEEPER_CONTROL_TOKEN", "")
        try:
            self._address = ControlAddress(control, token, ca_file)
        except ValueError as error:
            raise ControlError(str(error)) from None
        self._where, self._timeout = self._address.where, timeout

    def create(self, name: str, policy: str, **terms: Unpack[NewTerms]) -> Grant:
        """Register a sandbox.

        It is safe to repeat, since the same call returns the same sandbox.
        """
        return self._call(Grant, "PUT", _path(name), Create(policy=policy, **terms))

    def update(
        self,
        name: str,
        policy: str | None = None,
        uid: str | None = None,
        **terms: Unpack[ChangedTerms],
    ) -> Grant:
        """Change a sandbox.

        With `uid`, this and `revoke` act only if the name still has that uid.
        """
        # What is empty is left out, so that replicas of an earlier release take the call too.
        call = {key: v for key, v in vars(Update(policy=policy, **terms)).items() if v != []}
        return self._call(Grant, "PATCH", _path(name, uid), call)

    def revoke(self, name: str, uid: str | None = None) -> Sandbox:
        return self._call(Sandbox, "DELETE", _path(name, uid))

    def show(self, name: str) -> Sandbox:
        return self._call(Sandbox, "GET", _path(name))

    def sandboxes(self, labels: Mapping[str, str] = {}) -> list[Sandbox]:
        return self._call(list[Sandbox], "GET", f"/v1/sandboxes?{_selector(labels)}")

    def revoke_labelled(self, labels: Mapping[str, str]) -> Affected:
        """Revoke the sandboxes that have each label. Until `resume`, none can be created again."""
        return self._call(Affected, "DELETE", f"/v1/sandboxes?{_selector(labels)}")

    def suspend(self, name: str | None = None, *, labels: Mapping[str, str] = {}) -> Affected:
        """Cut off one sandbox, or all that have each label. New ones with them are refused."""
        return self._call(Affected, "POST", f"/v1/suspend?{_selector(labels, name)}")

    def resume(self, name: str | None = None, *, labels: Mapping[str, str] = {}) -> Affected:
        return self._call(Affected, "POST", f"/v1/resume?{_selector(labels, name)}")

    def holds(self) -> list[Hold]:
        """List what `suspend` and `revoke_labelled` still refuse, until `resume`."""
        return self._call(list[Hold], "GET", "/v1/holds")

    def refresh_secret(self, name: str) -> None:
        """Drop the cached values of a secret on every replica."""
        self._send("POST", f"/v1/secrets/{quote(name, safe='', errors='replace')}/refresh")

    def create_token(self, name: str, scope: TokenScope, ttl: float | None = None) -> NewToken:
        call = CreateToken(scope=scope, ttl=ttl)
        return self._call(NewToken, "POST", f"/v1/tokens/{_checked(name)}", call)

    def revoke_token(self, name: str) -> Token:
        return self._call(Token, "DELETE", f"/v1/tokens/{_checked(name)}")

    def tokens(self) -> list[Token]:
        return self._call(list[Token], "GET", "/v1/tokens")

    def policies(self) -> list[NamedPolicy]:
        return self._call(list[NamedPolicy], "GET", "/v1/policies")

    def write_files(self, grant: Grant, folder: Path) -> None:
        """Write the trust and login files that the grant's variables name.

        This can raise OSError.
        """
        from gatekeeper.environment.folder import write_below
        from gatekeeper.state import make_public_folder

        if any(".." in name.split("/") for name in grant.files):
            raise ControlError("the gateway names a file outside the folder")
        files = {name: self._send("GET", f"/v1/trust/{name}") for name in TRUST_FILES}
        files |= {name: text.encode() for name, text in grant.files.items()}
        make_public_folder(folder)
        for name, content in files.items():
            write_below(folder, name, content)

    @contextmanager
    def sandbox(self, name: str, policy: str, **terms: Unpack[NewTerms]) -> Iterator[Grant]:
        """Creates a sandbox, and revokes it however the block ends."""
        grant = self.create(name, policy, **terms)
        try:
            yield grant
        finally:
            with suppress(NotFound):  # It may have expired, or been revoked already.
                self.revoke(name, grant.uid)

    def _call[T](self, answer: type[T], method: str, path: str, call: object = None) -> T:
        try:
            body = None if call is None else msgspec.json.encode(call)
        except UnicodeEncodeError:
            raise ControlError("one of the texts is not UTF-8") from None
        try:
            return msgspec.json.decode(self._send(method, path, body), type=answer)
        except msgspec.DecodeError:
            raise ControlError(f"{self._where} is not a gateway's control API") from None

    def _send(self, method: str, path: str, body: bytes | None = None) -> bytes:
        address = self._address
        try:
            with closing(address.connection(self._timeout)) as connection:
                connection.request(method, address.prefix + path, body, address.headers)
                response = connection.getresponse()
                status, data = response.status, response.read()
        except (OSError, HTTPException) as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise Unreachable(f"no answer from the control API at {self._where}: {cause}") from None
        if status < 300:
            return data
        try:
            detail = msgspec.json.decode(data, type=Failure).detail
        except msgspec.DecodeError:
            detail = f"{self._where} answered {status}, and not as a gateway's control API does"
        # Any other 404, such as that of a wrong URL, must not pass for "it is gone already".
        gone = status == 404 and detail.startswith("there is no live ")
        raise (NotFound if gone else Unreachable if status >= 500 else ControlError)(detail, status)


def _checked(name: str) -> str:
    if not NAME.fullmatch(name):  # A name that is empty or has a slash would be another path.
        raise ControlError(NAME_REQUIREMENT, 422)
    return name


def _path(name: str, uid: str | None = None) -> str:
    query = f"?{urlencode({'uid': uid})}" if uid is not None else ""
    return f"/v1/sandboxes/{_checked(name)}{query}"


def _selector(labels: Mapping[str, str], name: str | None = None) -> str:
    query = [("label", f"{key}={value}") for key, value in labels.items()]
    return urlencode(query if name is None else [*query, ("name", name)], errors="replace")
