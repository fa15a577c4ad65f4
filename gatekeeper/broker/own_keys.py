"""The gate's own keys and tokens, which no policy may use as a secret."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from gatekeeper.policy.sources import Command, Origin, walk

_TOKEN_VARIABLES = ("GATEKEEPER_CONTROL_TOKEN", "GATEKEEPER_CONTROL_TOKEN_PREVIOUS")
OWN_VARIABLES = frozenset((*_TOKEN_VARIABLES, "GATEKEEPER_STORE", "GATEKEEPER_UPSTREAM_PROXY"))
_SHORTEST_TOKEN = 16  # No gateway takes a shorter one.
_PRIVATE_KEY = re.compile(rb"PRIVATE KEY-----([^-]+)-----END")
_LINE_BREAKS = re.compile(rb"\s|\\[nr]")  # A copy may wrap a key anew, or hold it in JSON.
_PROCESS_FILES = ("environ", "cmdline", "mem")


def _inputs(origin: Origin) -> Iterator[str]:
    for each in walk(origin):
        if isinstance(each, Command):
            yield from (f"file:{word}" for word in each.run[1:] if word.startswith("/"))
        elif isinstance(each, str):
            yield each


def _key_files(folder: Path) -> list[Path]:
    return [*folder.glob("*.key"), *folder.glob("*key*.pem")]


def _is_own_file(name: str, own_paths: Iterable[Path]) -> bool:
    path = Path(os.path.realpath(os.path.expanduser(name)))
    if path.is_relative_to("/proc") and path.name in _PROCESS_FILES:
        return True
    for own in own_paths:
        if path.is_relative_to(os.path.realpath(own)):
            return True
        # A key may be a link to another place, or have a second name there.
        for key in (own, *_key_files(own)):
            with suppress(OSError):
                if path.samefile(key):
                    return True
    return False


def holds_own_key(value: bytes, own_paths: Iterable[Path]) -> bool:
    """Finds a key or token under any name, as in a copy or in a command's output."""
    own = [os.environb.get(name.encode(), b"").strip() for name in OWN_VARIABLES]
    for file in (file for folder in own_paths for file in _key_files(folder)):
        with suppress(OSError):
            content = file.read_bytes()
            own += _PRIVATE_KEY.findall(content) or [content]
    value, *own = (_LINE_BREAKS.sub(b"", text) for text in (value, *own))
    return any(len(text) >= _SHORTEST_TOKEN and text in value for text in own)


def runs_command(origin: Origin) -> bool:
    return any(isinstance(each, Command) for each in walk(origin))


def own_key_problem(origin: Origin, own_paths: Iterable[Path]) -> str | None:
    """`own_paths` are the state folder, and any files that hold keys outside it."""
    for each in _inputs(origin):
        kind, _, name = each.partition(":")
        if name in OWN_VARIABLES if kind == "env" else name and _is_own_file(name, own_paths):
            return f"{name} is where the gate keeps its own keys, so no secret can come from there"
    return None
