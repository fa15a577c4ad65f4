"""What the control API takes and returns. The server and the client share these."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar

from gatekeeper.quota import Quota

DEFAULT_TTL = 3600.0
DEFAULT_TRUST_DIR = "/etc/gatekeeper"
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
NAME_REQUIREMENT = (
    "a name is up to 128 letters, digits, '.', '_' and '-', and begins with neither sign"
)

# A rule is a host, a mapping, or a mapping as one line of YAML, as under `allow:` or `deny:`.
Rule = str | dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class _Request:
    # A misspelt `deny` must not pass for a success.
    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid"}

    params: dict[str, str] = field(default_factory=dict)
    allow: list[Rule] = field(default_factory=list)
    deny: list[Rule] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    values: dict[str, str] = field(default_factory=dict, repr=False)
    quota: Quota = field(default_factory=Quota)
    # These two shape the variables in the answer, and are not stored.
    trust_dir: str = DEFAULT_TRUST_DIR
    tls: bool = False


@dataclass(frozen=True, kw_only=True)
class Create(_Request):
    """A new sandbox. `ttl` is in seconds; `values` are for secrets with `from: api`."""

    policy: str
    ttl: float = DEFAULT_TTL
    sources: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Update(_Request):
    """Adds to a sandbox. Naming a policy drops the allow rules that were added before."""

    policy: str | None = None
    ttl: float | None = None
    remove_deny: list[Rule] = field(default_factory=list)  # These were added before.
    withdraw: list[str] = field(default_factory=list)  # These name handed-over values.


@dataclass(frozen=True, kw_only=True)
class Sandbox:
    """A live sandbox. `values` names the secrets that were handed over."""

    name: str
    uid: str
    policy: str
    params: dict[str, str]
    allow: list[str]
    deny: list[str]
    labels: dict[str, str]
    sources: list[str]
    values: list[str]
    quota: Quota
    created: datetime
    expires: datetime
    suspended: bool = False


@dataclass(frozen=True, kw_only=True)
class Grant(Sandbox):
    """A sandbox with all that it needs.

    `env` expects the PEM bundle `ca` as bundle.pem in `trust_dir`, and the login `files` below it.
    """

    token: str = field(repr=False)
    proxy: str = field(repr=False)
    env: dict[str, str] = field(repr=False)
    ca: str = field(repr=False)
    files: dict[str, str] = field(repr=False)


@dataclass(frozen=True)
class NamedPolicy:
    """`values` names those of its `secrets` that have `from: api`."""

    name: str
    params: list[str]
    values: list[str]
    secrets: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Affected:
    """The names of the sandboxes that a call applied to, and how many holds it lifted."""

    sandboxes: list[str]
    holds_lifted: int = 0


@dataclass(frozen=True)
class Hold:
    """No sandbox with these `labels` can be created under `names`, or under any if that is None."""

    labels: dict[str, str]
    names: list[str] | None
    held_by: str  # It is "operator" or "token".


@dataclass(frozen=True, kw_only=True)
class TokenScope:
    """A token uses only `policies`, and sees only sandboxes with `labels`, which it always sets.

    `sources` are the ranges from which it may give a sandbox a source address. `params` has the
    values that it may give to each param without `add_rules`; a `*` matches within one segment.
    """

    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid"}

    # The field names are a stored format.
    policies: list[str] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    sources: list[str] = field(default_factory=list)
    params: dict[str, list[str]] = field(default_factory=dict)
    add_rules: bool = False
    approve: bool = False
    read_only: bool = False


@dataclass(frozen=True, kw_only=True)
class CreateToken:
    """A new token. Without `ttl`, which is in seconds, it lasts until it is revoked."""

    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid"}

    scope: TokenScope
    ttl: float | None = None


@dataclass(frozen=True, kw_only=True)
class Token:
    name: str
    scope: TokenScope
    created: datetime
    expires: datetime | None


@dataclass(frozen=True, kw_only=True)
class NewToken(Token):
    token: str = field(repr=False)


@dataclass(frozen=True)
class Failure:
    detail: str
