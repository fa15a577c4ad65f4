"""The values that a policy is made of, and the one it answers with."""

from collections.abc import Callable, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from gatekeeper.policy.actions import Actions, Protocol
from gatekeeper.policy.forward import Forward
from gatekeeper.policy.logins import repository_at
from gatekeeper.policy.names import format_authority
from gatekeeper.policy.targets import DEFAULT_PORT, HostPattern, Scheme, Target
from gatekeeper.reasons import Reason


@dataclass(frozen=True, slots=True)
class Rule:
    """One allow or deny entry, normalised. Equal rules mean the same, wherever they stand."""

    target: Target
    methods: frozenset[str] | None = None  # None is no limit, here and for paths.
    paths: tuple[str, ...] | None = None
    websocket: bool = True  # On a deny of POST, False leaves WebSockets out.
    # Only an allow has these.
    passthrough: bool = False
    ech: bool = False  # A passthrough also relays an encrypted ClientHello.
    http2: bool = False
    foreign_credentials: bool | None = None  # With None, they are refused only at a secret's hosts.
    private: tuple[HostPattern, ...] = ()
    dns: frozenset[str] = frozenset()
    protocol: Protocol | None = None  # Any but llm: sets methods and paths too.
    forward: Forward | None = None
    # Only a deny has this.
    exceptions: frozenset[HostPattern] = frozenset()

    reason: str = field(default="", compare=False)
    where: str = field(default="", compare=False)

    @property
    def limits_requests(self) -> bool:
        return (self.methods, self.paths, self.protocol) != (None, None, None) or not self.websocket

    @property
    def opaque(self) -> bool:
        return self.passthrough or self.target.scheme == "tcp"

    def denies(self, methods: Set[str], websocket: bool) -> bool:
        """Tells whether this deny rule matches a request on one of its paths.

        A WebSocket opens with GET but then uploads as a POST does, so it counts as both.
        """
        if self.methods is None or not self.methods.isdisjoint(methods):
            return True
        return websocket and self.websocket and "POST" in self.methods

    def admits_foreign(self, at_secrets_host: bool) -> bool:
        stated = self.foreign_credentials
        return not at_secrets_host if stated is None else stated


class Request(NamedTuple):
    """A request as a test, an example or a log line gives it."""

    scheme: Scheme
    host: str
    port: int
    method: str | None = None  # None asks about the connection alone.
    path: str = "/"
    websocket: bool = False
    foreign: bool = False
    address: str | None = None  # The name resolves to this.
    actions: Actions = ()
    overrides: tuple[str, ...] = ()  # These override the method.
    # No rule matches the query, and it is never shown. The judge reads from it what goes into
    # `foreign`, `actions` and `overrides`.
    query: bytes = b""

    @property
    def methods(self) -> tuple[str, ...]:
        return (self.method, *self.overrides) if self.method else ()

    @property
    def is_http(self) -> bool:
        return self.method is not None and self.scheme in ("http", "https")

    @property
    def url(self) -> str:
        authority = format_authority(self.host, self.port)
        authority = authority.removesuffix(f":{DEFAULT_PORT.get(self.scheme)}")
        if self.method and self.scheme == "postgres":
            database, _, user = self.path[1:].partition("/")
            user = user.replace("@", "%40").replace(":", "%3A")
            return f"postgres://{user}@{authority}/{database}"
        if self.method and self.scheme == "ssh":
            return f"ssh://{authority}{repository_at(self.path)}"
        scheme = self.scheme.replace("http", "ws") if self.websocket else self.scheme
        return f"{scheme}://{authority}{self.path if self.method else ''}"

    def __str__(self) -> str:
        text = f"{self.method} {self.url}" if self.is_http else self.url
        text = " ".join((text, *self.actions))
        if self.overrides:
            text += f" as {' '.join(self.overrides)}"
        if self.address:
            text += f" at {self.address}"
        return f"{text} with a foreign credential" if self.foreign else text


class Expectation(NamedTuple):
    """One entry under `tests:`."""

    allowed: bool
    request: Request
    secret: str | None
    reason: Reason | None
    where: str

    @property
    def outcome(self) -> str:
        return Decision(self.allowed, self.reason or Reason.DENIED).outcome

    def __str__(self) -> str:
        carrying = f" with {self.secret}" if self.secret else ""
        why = f" as {self.reason}" if self.reason and self.outcome != "ask" else ""
        return f"{self.outcome} {self.request}{carrying}{why}"


@dataclass(frozen=True)
class Decision:
    allowed: bool
    reason: Reason
    rule: str | None = None  # This is "file:line" of the deciding rule, or of the nearest.
    rules: tuple[Rule, ...] = ()  # Each of these permits all of the request.
    message: str = ""
    write_fix: Callable[[], str | None] | None = field(default=None, compare=False)
    foreign_ok: bool = False
    method_bound: bool = False  # Another method could change the verdict.
    lacking: Actions = ()  # The nearest rule does not permit these.

    @property
    def outcome(self) -> Literal["allow", "ask", "deny"]:
        if self.reason == Reason.APPROVAL_NEEDED:
            return "ask"
        return "allow" if self.allowed else "deny"

    @cached_property
    def private_grants(self) -> frozenset[tuple[HostPattern, ...]]:
        """Returns the `private:` list of each rule that permits the request."""
        return frozenset(rule.private for rule in self.rules)

    @cached_property
    def fix(self) -> str | None:
        """Returns the smallest allow entry that would permit it, as a line of YAML.

        Writing it costs more than deciding, and most callers never ask.
        """
        return self.write_fix() if self.write_fix else None
