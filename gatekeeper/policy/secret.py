"""A secret as the policy describes it."""

import os
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from gatekeeper.policy.paths import PathIndex, readings
from gatekeeper.policy.sources import Command, Origin, Spec, walk
from gatekeeper.policy.targets import Target

SECRET_KEY_SUFFIX = "SECRET_ACCESS_KEY"
# An origin sends these back as they came (RFC 9110 section 9.3.8). TRACK is IIS's twin.
REFLECTED = frozenset(("TRACE", "TRACK"))
# These are filled in within a file's template: {secret}, {key_id} and {basic:USER}.
SLOT = re.compile(r"\{(secret|key_id|basic:[^{}:]*)\}")
# These signing names are of services that can answer with a key, a password or a token.
AWS_CREDENTIAL_ISSUERS = frozenset(
    "account-access awsssoportal bedrock-agentcore cloudwatch codeartifact cognito-identity "
    "cognito-idp connect credentialbroker datazone deadline ecr ecr-public eks-auth gamelift iam "
    "lakeformation license-manager lightsail redshift redshift-serverless rolesanywhere "
    "s3express secretsmanager signin ssm sso-oauth sts".split()
)


class Position(NamedTuple):
    kind: Literal["header", "query", "path", "form", "json", "websocket", "sigv4", "tls"]
    name: str  # For sigv4, it is "REGION/SERVICE", "copy" or "reveal_credentials".

    def __str__(self) -> str:
        return f"{self.kind}:{self.name}" if self.name else self.kind


class Inject(NamedTuple):
    header: str  # It is in lower case.
    value: str  # It holds "{secret}".


class LoginFile(NamedTuple):
    """A file with the placeholder in it, for a tool that keeps its login there."""

    path: str  # It is relative to the sandbox's home.
    template: str
    variable: str = ""  # This variable is set to the file's path.
    folder_variable: str = ""  # This one is set to the path of the file's folder.


@dataclass(frozen=True)
class Secret:
    """Says where a secret comes from and where it may go. It never holds the value."""

    name: str
    source: str  # It is "env:NAME", "file:/absolute/path", "api", or the text of `spec`.
    hosts: tuple[Target, ...]
    methods: frozenset[str] | None = None
    paths: tuple[str, ...] | None = None
    aliases: tuple[str, ...] = ()
    prefix: str = ""
    length: int | None = None
    positions: tuple[Position, ...] = ()  # With none, the default headers are used.
    inject: Inject | None = None
    where: str = field(default="", compare=False)
    spec: Spec | None = field(default=None, compare=False)
    claims: str | None = None  # This JSON is for a placeholder that is shaped as a JWT.
    files: tuple[LoginFile, ...] = ()
    signs: bool = False  # An AWS login signs requests, and never travels itself.
    issues: tuple[Position, ...] = ()  # A response holds a new credential in these, to be sealed.
    shape: str = ""  # `policy.shapes` reads it.
    optional: bool = field(default=False, compare=False)  # The gate starts without its value.

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def origin(self) -> Origin:
        return self.spec or self.source

    @property
    def source_variables(self) -> tuple[str, ...]:
        """Returns the gate's variables that its source reads."""
        return self._read("env:")

    @property
    def source_files(self) -> tuple[Path, ...]:
        """Returns the files and folders that its source reads, or would if they were there."""
        names = list(self._read("file:"))
        for name in self.source_variables:
            if self.spec and name.endswith("_FILE") and os.environ.get(name):
                names.append(os.environ[name])
        return tuple(Path(os.path.expanduser(name)).absolute() for name in names)

    @property
    def source_commands(self) -> tuple[tuple[str, ...], ...]:
        """Returns the commands that the gate runs for it, outside any sandbox."""
        return tuple(each.run for each in walk(self.origin) if isinstance(each, Command))

    def _read(self, kind: str) -> tuple[str, ...]:
        texts = (each for each in walk(self.origin) if isinstance(each, str))
        return tuple(text.removeprefix(kind) for text in texts if text.startswith(kind))

    @cached_property
    def fixed(self) -> bool:
        """Says whether its value is the same at every worker, and for good."""
        return self.source.startswith("env:")

    @cached_property
    def is_certificate(self) -> bool:
        """A client certificate goes with every request in its scope, and needs no placeholder."""
        return Position("tls", "") in self.positions

    @cached_property
    def _paths(self) -> PathIndex:
        return PathIndex([(0, self.paths or ())])

    def covers(self, methods: tuple[str, ...], path: str) -> bool:
        """Says whether it may go with this request, given that the host is one of its own."""
        if not self.takes(methods):
            return False
        return self.paths is None or bool(self._paths.match_all(readings(path) or []))

    def takes(self, methods: tuple[str, ...]) -> bool:
        named = {*map(str.upper, methods)}
        return REFLECTED.isdisjoint(named) and (self.methods is None or named <= self.methods)
