"""The command's variables: a short list of the user's, those asked for, and the gate's."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from gatekeeper import environment
from gatekeeper.policy import Policy, format_authority
from gatekeeper.sandbox import network
from gatekeeper.sandbox.host import SetupError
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
    policy: Policy, placeholders: Mapping[str, str], asked: Sequence[str]
) -> dict[str, str]:
    withheld = {name for secret in policy.secrets.values() for name in secret.source_variables}
    withheld.update(_THE_GATES)
    found = {k: v for k, v in os.environ.items() if _KEPT.fullmatch(k) and k not in withheld}
    found["GATEKEEPER_PROXY"] = f"http://{format_authority(*network.PROXY)}"
    if os.path.isdir(rustup := rustup_home(Path.home())):
        found["RUSTUP_HOME"] = str(rustup)
    own = environment.variables(policy, placeholders, None, TRUST)
    given: dict[str, str] = {}
    for item in asked:
        name, equals, value = item.partition("=")
        if not name:
            raise SetupError("--env takes NAME or NAME=VALUE")
        if name in own or name in withheld:
            raise SetupError(
                f"--env {name}: the gate sets or withholds that variable. Leave it out"
            )
        if not equals and name not in os.environ:
            raise SetupError(f"--env {name}: it is not set. Export it, or write {name}=VALUE")
        value = value if equals else os.environ[name]
        if given.setdefault(name, value) != value:
            raise SetupError(f"--env {name}: it is given two values. Keep one")
    return found | given | own
