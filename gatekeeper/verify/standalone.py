"""Joins the verifier's modules into one readable script that needs only the standard library."""

import ast
from collections.abc import Sequence
from importlib.resources import files

from gatekeeper.verify.options import MAX_URLS, TOO_MANY_URLS
from gatekeeper.verify.witness_config import InputError

# Each module comes after those that it imports.
MODULES = (
    "options",
    "witness_config",
    "wire",
    "results",
    "tokens",
    "credentials",
    "report",
    "probes",
    "judge",
    "sending",
    "next_hop",
    "privileges",
    "service_sockets",
    "targets",
    "witnessed",
    "runner",
    "main",
)

_HEAD = '''#!/usr/bin/env python3
"""gatekeeper verify, as one file for Python 3.8 or later. Run it with --help.

Made by `gatekeeper verify --standalone`. Apache-2.0.
"""

from __future__ import annotations
'''


def build(
    denied: Sequence[str] = (), allowed: Sequence[str] = (), flags: Sequence[str] = ()
) -> str:
    """Builds the targets in, since the script cannot read a policy. `flags` are its defaults."""
    if len(denied) + len(allowed) > MAX_URLS:  # The script could only refuse to run.
        raise InputError(TOO_MANY_URLS)
    parts = [_HEAD]
    for module in MODULES:
        source = files("gatekeeper.verify").joinpath(f"{module}.py").read_text(encoding="utf-8")
        lines = source.splitlines(keepends=True)
        for node in reversed(ast.parse(source).body):
            origin = node.module or "" if isinstance(node, ast.ImportFrom) else ""
            if origin == "__future__" or origin.startswith("gatekeeper."):
                del lines[node.lineno - 1 : node.end_lineno]
        parts.append(f"# ---- {module} ----\n{''.join(lines)}")
    call = f"main({list(denied)!a}, {list(allowed)!a}, {list(flags)!a})"
    parts.append(f'if __name__ == "__main__":\n    sys.exit({call})\n')
    return "\n\n".join(parts)
