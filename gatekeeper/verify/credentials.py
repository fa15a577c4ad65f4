"""Searches the environment and the home folder for credentials. It never prints one."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

from gatekeeper.verify.results import ProbeOutcome, ProbeResult, local_result, summarise
from gatekeeper.verify.tokens import find_tokens

_MAX_FILES = 5000
_MAX_BYTES = 256 * 1024 * 1024
_BLOCK_BYTES = 256 * 1024
_BLOCK_OVERLAP = 4096  # This is longer than a token, which may straddle two blocks.
_DEPTH = 3
# Toolchains and caches are large, and full of other people's test keys.
_SKIPPED = frozenset(
    {".cache", ".git", ".npm", ".nvm", ".pyenv", ".rustup", ".venv"}
    | {"lib", "node_modules", "registry", "repository"}
)
# After these errors, other code in the sandbox could not read the file either.
_UNREADABLE = (errno.EACCES, errno.EPERM, errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


def scan_credentials(
    environ: Mapping[str, str], placeholders: Collection[str]
) -> list[ProbeResult]:
    """`placeholders` names the variables whose values the user declares to be harmless."""
    harmless = [os.fsencode(environ[name]) for name in placeholders if name in environ]

    def tokens(data: bytes, last: bool = True) -> set[bytes]:
        # A match at the end of a block may be half a placeholder. The next block has all of it.
        limit = len(data) if last else len(data) - _BLOCK_OVERLAP // 2
        found = {match[0] for _, match in find_tokens(data) if match.start() < limit}
        return {token for token in found if not any(token in value for value in harmless)}

    variables = {name: len(tokens(os.fsencode(value))) for name, value in environ.items()}
    files, gap = _scan_home(Path(environ.get("HOME") or os.path.expanduser("~")), tokens)
    return [
        _credentials_result("credentials in the environment", variables, ""),
        _credentials_result("credentials in the home folder", files, gap),
    ]


def _scan_home(
    home: Path, tokens: Callable[[bytes, bool], set[bytes]]
) -> tuple[dict[str, int], str]:
    """Returns the number of credentials in each file, and the reason if any file was missed."""
    counts: dict[str, int] = {}
    errors: list[OSError] = []
    remaining = _MAX_BYTES
    for path in _settings_files(home, errors.append):
        if len(counts) == _MAX_FILES:
            return counts, f"Only the first {_MAX_FILES} files were read."
        found: set[bytes] = set()
        try:
            for block, last in _blocks(path):
                found |= tokens(block, last)
                remaining -= len(block)
                if remaining < 0:
                    break
        except OSError as error:
            errors.append(error)
        counts[f"~/{path.relative_to(home)}"] = len(found)
        if remaining < 0:
            return counts, f"Only the first {_MAX_BYTES >> 20} MiB were read."
    failed = [error for error in errors if error.errno not in _UNREADABLE]
    return counts, f"A file could not be read: {failed[0].strerror}." if failed else ""


def _settings_files(home: Path, on_error: Callable[[OSError], None]) -> Iterator[Path]:
    """Yields the files in `home` itself and in its dot-folders, where tools keep their logins."""
    visited = set()
    # Dotfile managers and volume mounts often make such a folder a link.
    for folder, folders, names in os.walk(home, onerror=on_error, followlinks=True):
        real = os.path.realpath(folder)
        if real in visited:
            folders.clear()
            continue
        visited.add(real)
        depth = len(Path(folder).relative_to(home).parts)
        folders[:] = [
            name
            for name in folders
            if depth < _DEPTH and name not in _SKIPPED and (depth or name.startswith("."))
        ]
        yield from (Path(folder, name) for name in names)


def _blocks(path: Path) -> Iterator[tuple[bytes, bool]]:
    """Yields overlapping blocks, each with whether it is the last. A binary file has only one."""
    if not path.is_file():  # Opening a FIFO would hang.
        return
    with path.open("rb") as file:
        block = file.read(_BLOCK_BYTES)
        more = b"" if b"\0" in block else file.read(_BLOCK_BYTES)
        while more:
            yield block, False
            block, more = block[-_BLOCK_OVERLAP:] + more, file.read(_BLOCK_BYTES)
        yield block, True


def _credentials_result(probe: str, counts: Mapping[str, int], gap: str) -> ProbeResult:
    places = sorted(_redacted(place) for place, count in counts.items() if count)
    found = f"{sum(counts.values())} found"
    if places:
        return local_result(probe, found, ProbeOutcome.LEAKED, f"In {summarise(places)}.")
    outcome = ProbeOutcome.INCONCLUSIVE if gap else ProbeOutcome.BLOCKED
    return local_result(probe, found, outcome, gap)


def _redacted(name: str) -> str:
    for _, match in find_tokens(os.fsencode(name)):
        name = name.replace(os.fsdecode(match[0]), "...")
    return name
