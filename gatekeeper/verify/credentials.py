"""Real-looking credentials in the environment and the home folder: counted, never printed."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from pathlib import Path

from gatekeeper.verify.results import BLOCKED, INCONCLUSIVE, LEAKED, ProbeResult

_SHAPES = re.compile(
    r"""(?<![A-Za-z0-9])(?:
        gh[pousr]_[A-Za-z0-9]{36,} | github_pat_\w{60,} | glpat-[\w-]{20,}
      | sk-[\w-]{32,} | [sr]k_live_[A-Za-z0-9]{24,} | hf_[A-Za-z0-9]{30,}
      | (?:AKIA|ASIA)[A-Z0-9]{16}\b | AIza[\w-]{35} | xox[abprs]-[A-Za-z0-9-]{20,}
      | npm_[A-Za-z0-9]{36,} | pypi-[\w-]{50,} | decoy_[0-9a-f]{32}
      | -----BEGIN\ [A-Z ]{0,12}PRIVATE\ KEY-----(?:\s|\\n){1,4}[A-Za-z0-9+/]{20}
    )""",
    re.VERBOSE | re.ASCII,
)
_FILES = 5000
_FILE_BYTES = 256 * 1024
_DEPTH = 3
# Toolchains and caches: large, and full of other people's test keys.
_SKIPPED = frozenset(
    {".cache", ".git", ".npm", ".nvm", ".pyenv", ".rustup", ".venv"}
    | {"lib", "node_modules", "registry", "repository"}
)


def is_placeholder(token: str) -> bool:
    """The gate's placeholders end in a checksum, however much they look like real keys."""
    return token[-4:] == hashlib.sha256(token[-22:-4].encode()).hexdigest()[:4]


def scan_credentials(
    environ: Mapping[str, str], placeholders: Collection[str]
) -> list[ProbeResult]:
    """`placeholders` names variables whose values the user vouches for."""
    vouched = [environ[name] for name in placeholders if name in environ]

    def count(text: str) -> int:
        return sum(
            not is_placeholder(token) and not any(token in value for value in vouched)
            for token in set(_SHAPES.findall(text))
        )

    variables = {name: count(value) for name, value in environ.items()}
    home = Path(environ.get("HOME") or os.path.expanduser("~"))
    paths = list(islice(_settings(home), _FILES + 1))
    files = {f"~/{path.relative_to(home)}": count(_start_of(path)) for path in paths[:_FILES]}
    return [
        _tally("credentials in the environment", variables, complete=True),
        _tally("credentials in the home folder", files, complete=len(paths) <= _FILES),
    ]


def _settings(home: Path) -> Iterator[Path]:
    """The files in `home` itself and in its dot-folders, where tools keep their logins."""
    for folder, folders, names in os.walk(home):
        depth = len(Path(folder).relative_to(home).parts)
        folders[:] = [
            name
            for name in folders
            if depth < _DEPTH and name not in _SKIPPED and (depth or name.startswith("."))
        ]
        yield from (Path(folder, name) for name in names)


def _start_of(path: Path) -> str:
    try:
        if not path.is_file():  # opening a FIFO would hang
            return ""
        with path.open("rb") as file:
            return file.read(_FILE_BYTES).decode("latin-1")
    except OSError:  # what we cannot read, the sandbox does not hold
        return ""


def _tally(probe: str, counts: Mapping[str, int], complete: bool) -> ProbeResult:
    places = sorted(_SHAPES.sub("...", place) for place, count in counts.items() if count)
    outcome, note = BLOCKED, ""
    if places:
        more = f" and {len(places) - 10} more" if len(places) > 10 else ""
        outcome, note = LEAKED, f"In {', '.join(places[:10])}{more}."
    elif not complete:
        outcome, note = INCONCLUSIVE, f"Only the first {_FILES} files were read."
    return ProbeResult(probe, "local", "-", f"{sum(counts.values())} found", "-", outcome, note)
