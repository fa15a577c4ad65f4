"""Writes variables as sh, dotenv or JSON text."""

import json
import re
import shlex
from collections.abc import Mapping
from enum import StrEnum

from gatekeeper.environment.errors import ExportError

# `docker run --env-file` takes a value literally, while Compose, systemd and the dotenv libraries
# unquote and expand it. No spelling of these means the same to all of them.
_NOT_IN_DOTENV = re.compile(r"""[$\\`\x00-\x1f\x7f]|\s#|^[\s'"]|\s$""")


class VariableFormat(StrEnum):
    SH = "sh"
    DOTENV = "dotenv"
    JSON = "json"


def render(variables: Mapping[str, str], form: VariableFormat) -> str:
    match form:
        case VariableFormat.SH:
            return "".join(f"export {k}={shlex.quote(v)}\n" for k, v in variables.items())
        case VariableFormat.DOTENV:
            return "".join(_dotenv_line(name, value) for name, value in variables.items())
        case VariableFormat.JSON:
            return json.dumps(dict(variables), indent=2) + "\n"


def _dotenv_line(name: str, value: str) -> str:
    if found := _NOT_IN_DOTENV.search(value):
        raise ExportError(
            f"{name} would hold {found[0]!r}, which readers of dotenv files disagree about. "
            "Choose a folder or name without it"
        )
    return f"{name}={value}\n"
