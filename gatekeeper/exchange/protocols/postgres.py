"""The messages of a PostgreSQL login ("Frontend/Backend Protocol" in its manual, version 3.0)."""

import struct
from enum import Enum, IntEnum
from typing import NamedTuple

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.policy.logins import MAX_NAME_BYTES
from gatekeeper.reasons import Reason

MAX_MESSAGE = 10_000  # The server has the same limit for a startup message.
_VERSION = b"\0\3\0\0"
_CANCEL = struct.pack("!I", 80877102)
_EXTENSION = b"_pq_."
_OFF = (b"false", b"off", b"no", b"0")
_NOT_AUTHORISED, _CONNECTION_FAILURE = b"28000", b"08006"


class Negotiation(Enum):
    TLS = struct.pack("!I", 80877103)
    GSSAPI = struct.pack("!I", 80877104)


class Authentication(IntEnum):
    OK = 0
    CLEARTEXT = 3
    SASL = 10
    SASL_CONTINUE = 11
    SASL_FINAL = 12

    def message(self) -> bytes:
        return message(b"R", struct.pack("!I", self))


class Cancel(NamedTuple):
    key: bytes  # It is the process id and the secret that the origin gave to a session.

    def encode(self) -> bytes:
        return message(b"", _CANCEL + self.key)


class Startup(NamedTuple):
    user: str
    database: str
    settings: dict[bytes, bytes]
    downgrade: bytes  # If the client wants more than version 3.0, this tells it so.

    def encode(self) -> bytes:
        """The origin gets only this, so it cannot read another login than the one judged."""
        fields = {b"user": self.user.encode(), b"database": self.database.encode(), **self.settings}
        return message(b"", _VERSION + b"".join(b"%b\0%b\0" % f for f in fields.items()) + b"\0")


def message(kind: bytes, body: bytes) -> bytes:
    return kind + struct.pack("!I", len(body) + 4) + body


def body_size(length: bytes, fault: Reason) -> int:
    if not 4 <= (size := int.from_bytes(length)) <= MAX_MESSAGE:
        raise Refusal(fault, "this is not a PostgreSQL login")
    return size - 4


def parse_opening(body: bytes) -> Negotiation | Cancel | Startup:
    """Parses one of the messages with which a client may begin."""
    if body in Negotiation:
        return Negotiation(body)
    code, rest = body[:4], body[4:]
    if code == _CANCEL and len(rest) == 8:
        return Cancel(rest)
    *words, end, after = rest.split(b"\0") if rest.count(b"\0") else (b"?", b"?")
    if code[:2] != _VERSION[:2] or end or after or len(words) % 2 or not all(words[::2]):
        raise Refusal(Reason.BAD_REQUEST, "this is not a PostgreSQL login of version 3")
    fields = dict(zip(words[::2], words[1::2], strict=True))
    # A pooler may compare these without regard to case.
    if len({name.lower() for name in fields}) * 2 != len(words):
        raise Refusal(Reason.BAD_REQUEST, "the login gives a setting twice")
    user = _name(fields.pop(b"user", b""))
    database = _name(fields.pop(b"database", b"") or user.encode())
    if fields.pop(b"replication", b"0").lower() not in _OFF:
        cause = "replication can read every database, so it needs a tcp:// rule"
        raise Refusal(Reason.BAD_REQUEST, cause)
    if any(name.lower() in (b"database", b"replication") for name in fields):
        raise Refusal(Reason.BAD_REQUEST, "a setting of the login is not in lower case")
    unknown = [name for name in fields if name.startswith(_EXTENSION)]
    settings = {name: value for name, value in fields.items() if not name.startswith(_EXTENSION)}
    listed = struct.pack("!I", len(unknown)) + b"".join(name + b"\0" for name in unknown)
    downgrade = message(b"v", _VERSION + listed) if unknown or code != _VERSION else b""
    return Startup(user, database, settings, downgrade)


def _name(raw: bytes) -> str:
    name = raw.decode(errors="surrogateescape")
    if not (name.isprintable() and 0 < len(raw) <= MAX_NAME_BYTES):
        cause = f"a user or database is plain UTF-8 text of 1 to {MAX_NAME_BYTES} bytes"
        raise Refusal(Reason.BAD_REQUEST, cause)
    return name


def error_response(refusal: Refusal) -> bytes:
    """Words a refusal as a server's error, whose first line is all that some clients show."""
    fields = {
        b"S": b"FATAL",
        b"V": b"FATAL",
        b"C": _NOT_AUTHORISED if refusal.verdict == "deny" else _CONNECTION_FAILURE,
        b"M": f"gatekeeper: {refusal.reason}: {refusal.message}".encode(),
        b"D": f"Rule: {refusal.rule}".encode() if refusal.rule else b"",
        b"H": f"To allow it, add this under `allow:` in the policy: {refusal.fix}".encode()
        if refusal.fix
        else b"",
    }
    texts = (kind + text.replace(b"\0", b" ") + b"\0" for kind, text in fields.items() if text)
    return message(b"E", b"".join(texts) + b"\0")


def error_code(body: bytes) -> str:
    """Returns the SQLSTATE of an origin's error. Nothing else of it is fit for the log."""
    codes = (field[1:] for field in body.split(b"\0") if field.startswith(b"C"))
    return next((code.decode() for code in codes if len(code) == 5 and code.isalnum()), "unknown")
