"""The command's variables: a short list of the user's, those asked for, and the gate's."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from gatekeeper import environment
from gatekeeper.environment.variables import AWS_REGION_VARIABLES
from gatekeeper.policy import Policy, format_authority
from gatekeeper.sandbox import network
from gatekeeper.sandbox.client_settings import (
    mirror_variables,
    with_lasting_helpers,
    with_ssh_over_https,
)
from gatekeeper.sandbox.host import SetupError
from gatekeeper.sandbox.optional_secrets import without_secrets
from gatekeeper.sandbox.paths import RUNTIME
from gatekeeper.sandbox.toolchains import rustup_home

TRUST = RUNTIME / "trust"

_KEPT = re.compile(
    "PATH|USER|LOGNAME|SHELL|TERM|COLORTERM|NO_COLOR|TZ|LANG|LANGUAGE|LC_(ALL|COLLATE|CTYPE"
    "|MESSAGES|MONETARY|NUMERIC|TIME)|VIRTUAL_ENV|CONDA_PREFIX|PYENV_(ROOT|VERSION)|JAVA_HOME|GOROOT"
    "|GIT_(AUTHOR|COMMITTER)_(NAME|EMAIL)"
)
_THE_GATES = ("GATEKEEPER_CONTROL_TOKEN", "GATEKEEPER_STORE", "GATEKEEPER_UPSTREAM_PROXY")


def variables_for(
    policy: Policy,
    placeholders: Mapping[str, str],
    asked: Sequence[str],
    absent: Collection[str],
    users: Mapping[str, str],
) -> dict[str, str]:
    """`users` are the user's variables. `absent` names the secrets that get no placeholder."""
    withheld = {name for secret in policy.secrets.values() for name in secret.source_variables}
    withheld.update(_THE_GATES)
    found = {k: v for k, v in users.items() if _KEPT.fullmatch(k) and k not in withheld}
    found["GATEKEEPER_PROXY"] = f"http://{format_authority(*network.PROXY)}"
    if os.path.isdir(rustup := rustup_home(Path.home())):
        found["RUSTUP_HOME"] = str(rustup)
    found |= mirror_variables(policy)
    own = environment.variables(without_secrets(policy, absent), placeholders, None, TRUST)
    own = with_lasting_helpers(with_ssh_over_https(policy, own))
    regions = {name: own.pop(name) for name in AWS_REGION_VARIABLES if name in own}
    given: dict[str, str] = {}
    for item in asked:
        name, equals, value = item.partition("=")
        if not name:
            raise SetupError("--env takes NAME or NAME=VALUE")
        if name in own or name in withheld:
            raise SetupError(
                f"--env {name}: the gate sets or withholds that variable. Leave it out"
            )
        if not equals and name not in users:
            raise SetupError(f"--env {name}: it is not set. Export it, or write {name}=VALUE")
        value = value if equals else users[name]
        if given.setdefault(name, value) != value:
            raise SetupError(f"--env {name}: it is given two values. Keep one")
    return found | regions | given | own
