"""Finds out what one request does, with the readers of the protocols that its rules name."""

from collections.abc import Callable
from typing import NamedTuple, Self

from gatekeeper.exchange import heads
from gatekeeper.exchange.headers import ParsedRequestHeaders
from gatekeeper.exchange.message import RequestHead
from gatekeeper.exchange.protocols import git, graphql, mcp
from gatekeeper.exchange.protocols.push import Push
from gatekeeper.exchange.protocols.strict import Found, Head, Unreadable
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.limits import Limits
from gatekeeper.policy import Decision
from gatekeeper.policy.actions import GIT_HANDSHAKE, OTHER, PUSHING, Actions
from gatekeeper.reasons import Reason

_LOGGED = 32
# For any other reason, the client needs the usual answer: a challenge for a login, say.
_EXPLAINED = (
    Reason.ACTION_NOT_ALLOWED,
    Reason.PATH_NOT_ALLOWED,
    Reason.METHOD_NOT_ALLOWED,
    Reason.DENIED,
)


class _Reader(NamedTuple):
    head: Callable[[Head], Found | None]
    body: Callable[[Head, bytes], Found]


READERS = {
    "git": _Reader(git.read_head, git.read_body),
    "graphql": _Reader(graphql.read_head, graphql.read_body),
    "mcp": _Reader(mcp.read_head, mcp.read_body),
}


def head_of(request: RequestHead, headers: ParsedRequestHeaders, path: str) -> Head:
    codings = [each for each in headers.tokens(b"content-encoding") if each != b"identity"]
    query, kind = request.target.partition(b"?")[2], heads.content_type(request)
    method = request.method.decode()
    return Head(method, path, query, request.fields, kind, codings, request.length != 0)


class ActionReader:
    def __init__(self, head: Head) -> None:
        self.actions: Actions | None = None  # It is None until the body has told.
        self.push: Push | None = None  # If set, the start of the body is enough.
        self._head = head
        self._explain: Callable[[Refusal], None] | None = None
        self._readers: list[_Reader] = []
        # If the request is unreadable, this is the refusal's reason and detail.
        self._problem: tuple[Reason, str | None] | None = None

    @classmethod
    def begin(
        cls,
        protocols: list[str],
        request: RequestHead,
        headers: ParsedRequestHeaders,
        methods: tuple[str, ...],
        path: str,
        limits: Limits,
    ) -> Self | None:
        if not protocols:
            return None
        self = cls(head_of(request, headers, path))
        if len(methods) > 1 or request.websocket or b"content_encoding" in headers.lines:
            self._give_up("it is a WebSocket, or overrides its method or its coding")
            return self
        self._readers = [READERS[name] for name in protocols]
        self._ask(lambda reader: reader.head(self._head))
        if self.actions is None:
            if self._readers == [READERS["git"]] and path.endswith(PUSHING):
                self.push = Push(bool(self._head.codings), limits.held_body_bytes)
            elif (request.length or 0) > limits.held_body_bytes:
                self.actions, self._problem = (OTHER,), (Reason.BODY_TOO_LARGE, None)
        if self.actions is None and request.length == 0:
            self.feed(b"", True)
        return self

    def _ask(self, read: Callable[[_Reader], Found | None]) -> None:
        """Keeps the readers that take the request."""
        readers, self._readers = self._readers, []
        problem = None
        for reader in readers:
            try:
                found = read(reader)
            except Unreadable as error:
                # Only the text is kept, because the traceback would keep the body.
                problem = str(error)
                continue
            self._readers.append(reader)
            if found:
                self.actions, self._explain = found
                return
        if problem and not self._readers:
            self._give_up(problem)

    def _give_up(self, problem: str) -> None:
        self.actions, self._problem = (OTHER,), (Reason.BODY_UNREADABLE, problem)

    def feed(self, data: bytes, last: bool) -> bool:
        """Takes each piece of a push, or any other body whole.

        Returns True when it learns the actions.
        """
        if self.actions is not None:
            return False
        if self.push:
            try:
                self.actions = self.push.feed(data, last)
            except Unreadable as error:
                self._give_up(str(error))
        else:
            self._ask(lambda reader: reader.body(self._head, data))
        return self.actions is not None

    def refusal(self, decision: Decision) -> Refusal:
        if self._problem and decision.reason == Reason.ACTION_NOT_ALLOWED:
            return Refusal(*self._problem, rule=decision.rule)
        refusal = Refusal.of(decision)
        if decision.reason in _EXPLAINED:
            self._word(refusal, decision.lacking)
        return refusal

    def explain_unapproved(self, refusal: Refusal) -> None:
        """Git is not invited to name its refs, since that would put another question."""
        if self.push or self.actions != (GIT_HANDSHAKE,):
            self._word(refusal, ())

    def _word(self, refusal: Refusal, lacking: Actions) -> None:
        if self.actions and not self._problem:
            if self.push:
                git.reject(refusal, self.push, lacking)
            elif self._explain:
                self._explain(refusal)

    @property
    def logged_actions(self) -> Actions:
        return for_the_log(self.actions or ())


def for_the_log(actions: Actions) -> Actions:
    return (*actions[:_LOGGED], "...") if len(actions) > _LOGGED else actions
