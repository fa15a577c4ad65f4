"""Describes a request or a connection for the person who is asked about it.

All text is printable ASCII, so it cannot move a cursor, reorder itself or imitate another name.
"""

from collections.abc import Iterable
from hashlib import sha256
from string import punctuation
from typing import cast
from urllib.parse import quote_from_bytes

import msgspec

from gatekeeper.exchange.asked_headers import hash_headers, sent_headers, shown_value
from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.login import LoginVerdict
from gatekeeper.exchange.request import RequestVerdict
from gatekeeper.policy import Decision, Request, Scheme, Site
from gatekeeper.policy.actions import OTHER
from gatekeeper.policy.paths import readings

# A request is shown whole or not at all, since a cut could hide the part that matters.
MAX_SHOWN_CHARS = 4096
_FOREIGN = "It carries someone else's credential."


class Question(msgspec.Struct, frozen=True):
    """The first fields are those of an audit event."""

    sandbox: str
    labels: dict[str, str] | None
    client: str
    protocol: str
    host: str
    port: int
    rule: str | None
    policy: str
    uid: str  # This is the sandbox's.
    url: str
    fix: str | None
    method: str | None = None
    path: str | None = None
    overrides: tuple[str, ...] = ()
    actions: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    websocket: bool = False
    size: int | None = None
    notes: tuple[str, ...] = ()
    body_hash: str = ""
    # It is false if the body is unread. The driver then gives it a random hash, like no other.
    repeatable: bool = True
    headers: tuple[str, ...] = ()
    headers_hash: str = ""

    @property
    def intent(self) -> tuple[object, ...]:
        """Returns what the request does, apart from its headers and body."""
        return self.url, self.method, self.overrides, self.actions, self.secrets, self.notes

    @property
    def key(self) -> tuple[object, ...]:
        """Like requests have the same key."""
        return self.uid, *self.intent, self.headers_hash, self.size, self.body_hash

    @property
    def request(self) -> Request:
        scheme, path = cast(Scheme, self.protocol), self.path or "/"
        plain = Request(scheme, self.host, self.port, self.method, path, self.websocket)
        foreign = _FOREIGN in self.notes
        return plain._replace(foreign=foreign, actions=self.actions, overrides=self.overrides)

    @property
    def can_be_shown(self) -> bool:
        parts = (self.url, *self.overrides, *self.actions), self.headers
        return all(sum(map(len, texts)) <= MAX_SHOWN_CHARS for texts in parts)


def connection_question(
    client_info: ClientInfo,
    site: Site,
    actions: Iterable[str] = (),
    secrets: Iterable[str] = (),
) -> Question:
    """`site` belongs to the sandbox's approvable policy."""
    assert client_info.sandbox is not None
    refused = client_info.sandbox.policy.site(site.scheme, site.host, site.port).decision
    return msgspec.structs.replace(
        _question(client_info, site, site.decision, refused),
        actions=tuple(map(_ascii, actions)),
        secrets=tuple(secrets),
        notes=("The gate cannot read this connection.",) if site.scheme == "tcp" else (),
    )


def login_question(
    client_info: ClientInfo, request: Request, verdict: LoginVerdict, secrets: tuple[str, ...]
) -> Question:
    assert verdict.uncovered is not None
    is_session = request.scheme == "postgres"
    return msgspec.structs.replace(
        _question(client_info, verdict.site, verdict.decision, verdict.uncovered),
        url=_ascii(request.url),
        path=_ascii(request.path),
        actions=tuple(map(_ascii, request.actions)),
        secrets=secrets,
        notes=("It opens a session, whose SQL is not shown.",) if is_session else (),
    )


def request_question(
    client_info: ClientInfo, verdict: RequestVerdict, body: bytes | None, body_hash: str
) -> Question:
    """`body` is given if all of it was held."""
    assert verdict.uncovered is not None
    site, request, reader = verdict.site, verdict.request, verdict.action_reader
    method, *overrides = map(_ascii, verdict.methods)
    target = quote_from_bytes(request.target, punctuation)
    used = verdict.credentials.own_secrets() if verdict.credentials else ()
    actions = (reader.actions or ()) if reader else ()
    if body is None and reader and reader.push:
        body_hash = reader.push.digest
    repeatable = body is not None or request.length == 0 or bool(body_hash)
    headers = sent_headers(verdict)
    return msgspec.structs.replace(
        _question(client_info, site, verdict.decision, verdict.uncovered),
        url=Request(site.scheme, site.host, site.port, method, target, request.websocket).url,
        method=method,
        path=target.partition("?")[0],
        overrides=tuple(overrides),
        actions=tuple(map(_ascii, actions)),
        secrets=tuple(sorted({*used, *(secret.name for secret in verdict.message_secrets)})),
        websocket=request.websocket,
        size=request.length if body is None else len(body),
        notes=_notes(verdict, actions),
        body_hash=body_hash,
        repeatable=repeatable,
        headers=tuple(_header_line(name, value) for name, value in headers),
        headers_hash=hash_headers(headers),
    )


def hash_body(body: bytes | None) -> str:
    return sha256(body).hexdigest() if body else ""


def _question(
    client_info: ClientInfo, site: Site, approved: Decision, refused: Decision
) -> Question:
    sandbox = client_info.sandbox
    assert sandbox is not None
    return Question(
        sandbox.name,
        sandbox.labels,
        client_info.address,
        site.scheme,
        site.host,
        site.port,
        approved.rule,
        sandbox.policy.digest,
        sandbox.uid,
        site.url,
        refused.fix,
    )


def _notes(verdict: RequestVerdict, actions: tuple[str, ...]) -> tuple[str, ...]:
    """Warns of whatever could make the request do more than it seems to."""
    foreign = verdict.credentials and verdict.credentials.foreign
    notes = {
        _FOREIGN: foreign,
        "The gate could not read what it does.": OTHER in actions,
        "Its form was not read, and could override the method.": verdict.has_unread_form,
        "Servers can read its path in several ways.": len(readings(verdict.path) or ()) != 1,
        "It opens a WebSocket, whose messages are not shown.": verdict.request.websocket,
    }
    return tuple(note for note, applies in notes.items() if applies)


def _header_line(name: bytes, value: bytes) -> str:
    return ": ".join(_ascii(part.decode("latin-1")) for part in (name, shown_value(name, value)))


def _ascii(text: str) -> str:
    """Spaces are escaped too, or text could wrap in a terminal so as to look like further lines."""
    return text.encode("unicode_escape").decode().replace(" ", r"\x20")
