"""The gate's own keys and tokens, which no policy may use as a secret."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from gatekeeper.policy.sources import Command, Origin, walk

OWN_VARIABLES = frozenset(
    f"GATEKEEPER_{name}"
    for name in ("CONTROL_TOKEN", "CONTROL_TOKEN_PREVIOUS", "STORE", "UPSTREAM_PROXY")
)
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
    return any(path.is_relative_to(os.path.realpath(own)) for own in own_paths)


def own_key_problem(origin: Origin, own_paths: Iterable[Path]) -> str | None:
    """`own_paths` are the state folder, and any files that hold keys outside it."""
    for each in _inputs(origin):
        kind, _, name = each.partition(":")
        if name in OWN_VARIABLES if kind == "env" else name and _is_own_file(name, own_paths):
            return f"{name} is where the gate keeps its own keys, so no secret can come from there"
    return None
