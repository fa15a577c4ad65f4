"""Why the gate said no. The client's answer and the audit event both derive from it."""

from collections.abc import Container
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from time import time
from typing import Literal, NamedTuple, Self
from urllib.parse import quote

from gatekeeper.exchange.aws_errors import aws_error
from gatekeeper.exchange.message import Fields, Headers, ResponseHead, pack
from gatekeeper.policy import Decision
from gatekeeper.reasons import Reason

_FLAGGED = frozenset({Reason.SECRET_OUT_OF_SCOPE, Reason.FOREIGN_CREDENTIAL, Reason.SEAL_INVALID})
_GRPC_PERMISSION_DENIED, _GRPC_UNAVAILABLE = b"7", b"14"


@lru_cache(1)
def _date(second: int) -> bytes:
    return formatdate(second, usegmt=True).encode()


class Approval(NamedTuple):
    """A person's consent to something that no allow rule covers."""

    entry: str
    by: str
    intent: tuple[object, ...]  # This is the question's.
    ended: Container[str]  # This has the entries whose approvals were withdrawn, or have expired.

    def require_in_force(self) -> None:
        if self.entry in self.ended:
            raise Refusal(Reason.REVOKED, "its approval was withdrawn, or has expired")


class Refusal(Exception):
    def __init__(
        self, reason: Reason, detail: str | None = None, *, rule: str | None = None, status: int = 0
    ) -> None:
        """`status` is for a case to which HTTP gives a code of its own."""
        self.reason = reason
        self.verdict = reason.verdict
        self.status = status or reason.status
        self.message = f"{reason.sentence}: {detail}." if detail else f"{reason.sentence}."
        self.detail = detail
        self.rule = rule
        self.fix: str | None = None
        self.approval: str | None = None  # This is the id of the entry that a person can answer.
        self.answered_by: str | None = None
        self.headers: Headers = []
        self.flagged = reason in _FLAGGED
        self._reply: tuple[Headers, bytes] | None = None

    @classmethod
    def of(cls, decision: Decision) -> Self:
        refusal = cls(decision.reason, rule=decision.rule)
        refusal.message, refusal.fix = decision.message, decision.fix
        return refusal

    def challenge(self, status: Literal[401, 407]) -> Self:
        """Asks for a login instead, for clients that send one only when they are asked."""
        name = b"WWW-Authenticate" if status == 401 else b"Proxy-Authenticate"
        self.status, self.flagged = status, False
        self.headers.append((name, b'Basic realm="gatekeeper"'))
        return self

    def reply(self, status: int, content_type: str, body: bytes) -> None:
        """Answers in the client's own protocol, whose users would not see plain text."""
        self.status, self._reply = status, ([(b"Content-Type", content_type.encode())], body)

    @property
    def text(self) -> str:
        text = f"gatekeeper: {self.reason}\n{self.message}\n"
        if self.rule:
            text += f"Rule: {self.rule}\n"
        if self.fix:
            text += f"To allow it, add this under `allow:` in the policy:\n  - {self.fix}\n"
        return text

    def answer(self, grpc: bool = False, asked: Fields = b"") -> tuple[ResponseHead, bytes]:
        """Returns the response that explains it, and its body. `asked` are the request's fields."""
        text = self.text
        headers = [(b"X-Gatekeeper-Reason", self.reason.encode()), *self.headers]
        headers.append((b"Date", _date(int(time()))))
        if grpc:
            # A gRPC client shows its user nothing but these.
            code = _GRPC_PERMISSION_DENIED if self.status < 500 else _GRPC_UNAVAILABLE
            headers += [
                (b"content-type", b"application/grpc"),
                (b"grpc-status", code),
                (b"grpc-message", quote(" ".join(text.split()), safe=" :/,{}[]").encode()),
            ]
            return ResponseHead(200, b"OK", "1.1", pack(headers), 0), b""
        plain = [(b"Content-Type", b"text/plain; charset=utf-8")], text.encode()
        kind, body = self._reply or aws_error(asked, self.reason, text) or plain
        headers += [
            *kind,
            (b"X-Content-Type-Options", b"nosniff"),
            (b"Cache-Control", b"no-store"),
            (b"Content-Length", b"%d" % len(body)),
        ]
        phrase = HTTPStatus(self.status).phrase.encode()
        return ResponseHead(self.status, phrase, "1.1", pack(headers), len(body)), body
