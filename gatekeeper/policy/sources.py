"""Where a secret's value comes from. These only describe it: the broker does the fetching."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import ClassVar

# "env:NAME", "file:/absolute/path" and "api" need no more than their text.
type Origin = str | Spec

HANDED_OVER = "api"
SSH_AGENT = "ssh-agent"  # Its value is the path of the agent's socket, and never a key.
GITHUB_API = "https://api.github.com"
DEFAULT_REFRESH = 300


@dataclass(frozen=True)
class Spec:
    kind: ClassVar[str]
    parts: ClassVar[tuple[str, ...]] = ()  # These fields are sources themselves.

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        """Only equal sources have equal texts, since the digest, `policy diff` and the store go by
        it."""
        given = (f.name for f in fields(self) if getattr(self, f.name) != f.default)
        return f"{self.kind}({', '.join(f'{name}={self._show(name)}' for name in given)})"

    def _show(self, name: str) -> str:
        value = getattr(self, name)
        return str(value) if isinstance(value, Spec) else json.dumps(value)

    @property
    def inputs(self) -> dict[str, Origin]:
        return {name: origin for name in self.parts if (origin := getattr(self, name))}

    @property
    def reads(self) -> tuple[str, ...]:
        """Returns what it reads by itself, as "env:NAME" and "file:PATH"."""
        return ()


@dataclass(frozen=True)
class Command(Spec):
    kind = "command"

    run: tuple[str, ...]
    field: str = ""
    refresh: int = DEFAULT_REFRESH
    timeout: int = 20
    uses: tuple[str, ...] = ()

    @property
    def reads(self) -> tuple[str, ...]:
        return self.uses


@dataclass(frozen=True)
class VaultPath(Spec):
    kind = "vault"
    parts = ("token", "secret_id", "jwt")

    url: str
    path: str
    field: str = ""
    namespace: str = ""
    token: Origin = ""
    role: str = ""
    secret_id: Origin = ""
    jwt: Origin = ""
    auth_mount: str = ""
    refresh: int = DEFAULT_REFRESH


@dataclass(frozen=True)
class AwsSecret(Spec):
    kind = "aws_secret"
    parts = ("key_id", "secret_key", "session_token")

    name: str
    region: str
    field: str = ""
    url: str = ""
    key_id: Origin = ""
    secret_key: Origin = ""
    session_token: Origin = ""
    refresh: int = DEFAULT_REFRESH

    @property
    def reads(self) -> tuple[str, ...]:
        return () if self.key_id else _AWS_CHAIN


# The AWS SDK looks for a login in these. A variable that ends in _FILE names one more file.
_AWS_CHAIN = (
    *("file:~/.aws", "file:~/.boto", "file:/etc/boto.cfg"),
    *(
        f"env:AWS_{name}"
        for name in "ACCESS_KEY_ID SECRET_ACCESS_KEY SESSION_TOKEN SECURITY_TOKEN CONFIG_FILE "
        "SHARED_CREDENTIALS_FILE CREDENTIAL_FILE WEB_IDENTITY_TOKEN_FILE "
        "CONTAINER_AUTHORIZATION_TOKEN CONTAINER_AUTHORIZATION_TOKEN_FILE".split()
    ),
)


@dataclass(frozen=True)
class OAuth2(Spec):
    kind = "oauth2"
    parts = ("client_secret", "refresh_token")

    url: str
    client_id: str
    client_secret: Origin = ""
    refresh_token: Origin = ""
    client_auth: str = "basic"
    scopes: tuple[str, ...] = ()
    audience: str = ""
    resource: str = ""
    refresh: int = DEFAULT_REFRESH


@dataclass(frozen=True)
class SubscriptionLogin(Spec):
    """A subscription's login, which `gatekeeper login` has saved in the state folder."""

    kind = "login"

    url: str  # This is the issuer's token endpoint.


@dataclass(frozen=True)
class Google(Spec):
    kind = "google"
    parts = ("key",)

    key: Origin
    scopes: tuple[str, ...]
    subject: str = ""


@dataclass(frozen=True)
class GitHubApp(Spec):
    kind = "github_app"
    parts = ("private_key",)

    app: str
    private_key: Origin
    repos: tuple[str, ...]  # Each is OWNER/NAME, and all have one owner.
    permissions: tuple[tuple[str, str], ...]
    url: str = GITHUB_API


@dataclass(frozen=True)
class AwsKeys(Spec):
    """The parts of an AWS login, each from a source of its own."""

    kind = "aws_keys"
    parts = ("key_id", "secret_key", "session_token")

    key_id: Origin
    secret_key: Origin
    session_token: Origin = ""


def walk(origin: Origin) -> Iterator[Origin]:
    """Yields the source, and everything that it reads in turn."""
    yield origin
    if isinstance(origin, Spec):
        for inner in (*origin.inputs.values(), *origin.reads):
            yield from walk(inner)


def takes_handed_over(origin: Origin) -> bool:
    """Tells whether the control API gives the value, or the refresh token that leads to it."""
    return HANDED_OVER in (origin, isinstance(origin, OAuth2) and origin.refresh_token)
