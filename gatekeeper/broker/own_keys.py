"""The gate's own keys and tokens, which no policy may use as a secret."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from gatekeeper.policy.sources import Command, Origin, walk

_TOKEN_VARIABLES = ("GATEKEEPER_CONTROL_TOKEN", "GATEKEEPER_CONTROL_TOKEN_PREVIOUS")
OWN_VARIABLES = frozenset((*_TOKEN_VARIABLES, "GATEKEEPER_STORE", "GATEKEEPER_UPSTREAM_PROXY"))
_SHORTEST_TOKEN = 16  # No gateway takes a shorter one.
_PROCESS_FILES = ("environ", "cmdline", "mem")


def _inputs(origin: Origin) -> Iterator[str]:
    for each in walk(origin):
        if isinstance(each, Command):
            yield from (f"file:{word}" for word in each.run[1:] if word.startswith("/"))
        elif isinstance(each, str):
            yield each


def _is_own_file(name: str, own_paths: Iterable[Path]) -> bool:
    path = Path(os.path.realpath(os.path.expanduser(name)))
    if path.is_relative_to("/proc") and path.name in _PROCESS_FILES:
        return True
    for own in own_paths:
        if path.is_relative_to(os.path.realpath(own)):
            return True
        # A key may be a link to another place, or have a second name there.
        for key in (own, *own.glob("*.key"), *own.glob("*key*.pem")):
            with suppress(OSError):
                if path.samefile(key):
                    return True
    return False


def holds_own_token(value: bytes) -> bool:
    """This finds the operator's token under any name, as in the file that it was read from."""
    tokens = (os.environb.get(name.encode(), b"").strip() for name in _TOKEN_VARIABLES)
    return any(len(token) >= _SHORTEST_TOKEN and token in value for token in tokens)


def own_key_problem(origin: Origin, own_paths: Iterable[Path]) -> str | None:
    """`own_paths` are the state folder, and any files that hold keys outside it."""
    for each in _inputs(origin):
        kind, _, name = each.partition(":")
        if name in OWN_VARIABLES if kind == "env" else name and _is_own_file(name, own_paths):
            return f"{name} is where the gate keeps its own keys, so no secret can come from there"
    return None
