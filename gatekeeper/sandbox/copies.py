"""Keeps copies of the real secrets from the command: in its arguments, variables and files."""

import os
import re
from base64 import b64decode, b64encode
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path

from gatekeeper.exchange.scrub import SecretMatcher, Span, mask
from gatekeeper.policy import Policy
from gatekeeper.policy.errors import printable
from gatekeeper.sandbox.git import files as git
from gatekeeper.sandbox.host import SetupError
from gatekeeper.sandbox.paths import resolve_path
from gatekeeper.sandbox.secret_values import FetchedValues, placeholders_by_value, real_values
from gatekeeper.sandbox.view import FilesystemView

# Shorter values turn up in ordinary text, as "postgres" does in a project's files.
_SHORTEST, _SHORTEST_IN_FILES = 8, 12
_DEPTH = 4
_MOST_BYTES = 256 * 1024
# Reading every file of a large tree would take too long. The files in which people keep keys are
# always read. The others are read nearest first, up to these limits.
_OTHER_FILES, _OTHER_BYTES = 2000, 16 * 1024 * 1024
_SYSTEM_FILES = (
    "environment",
    "profile",
    "profile.d/*",
    "*bashrc",
    "gitconfig",
    "pip.conf",
    "npmrc",
)
_WORDS = "env|secret|credential|token|key|config|setting|mcp"
_LIKELY = re.compile(
    rf"(?i)^\.|{_WORDS}|\.(?:ya?ml|toml|ini|cfg|conf|properties|tfvars|sh)$"
).search
_OF_SETTINGS = re.compile(rf"(?i)\..*|(?:{_WORDS}|conf|environment)s?").fullmatch
_SKIPPED = re.compile(r"node_modules|site-packages|(?:[._].*)?cache_*").fullmatch
_BASE64 = re.compile(rb"[A-Za-z0-9+/]{16,}+={0,2}")
_KEY_LINE = re.compile(rb"[A-Za-z0-9+/]{60,}")
_AWS_KEY_ID = re.compile(rb"A[KS]IA[A-Z0-9]{16}").fullmatch  # A key id is no secret.


def _wide(text: bytes) -> bytes:
    """Returns the text as it appears in UTF-16 of either byte order, which PowerShell saves."""
    return text.decode("latin-1").encode("utf-16-le")[:-1]


class SecretCopies:
    def __init__(
        self, policy: Policy, placeholders: Mapping[str, str], fetched: FetchedValues
    ) -> None:
        self._names: dict[bytes, str] = {}  # This maps each value to its secret's name.
        self._swaps: dict[bytes, bytes] = {}
        for name, secret in policy.secrets.items():
            for value in filterfalse(_AWS_KEY_ID, real_values(secret, fetched)):
                # The lines of a private key are sought singly, as files quote it in many ways.
                parts = _KEY_LINE.findall(value) if b"\n" in value else []
                self._names |= dict.fromkeys([value, *parts], name)
            for value, text in placeholders_by_value(secret, placeholders[name], fetched).items():
                if len(value) >= _SHORTEST_IN_FILES:
                    self._swaps |= {value: text.encode(), _wide(value): _wide(text.encode())}
        self._sought = [value for value in self._names if len(value) >= _SHORTEST_IN_FILES]
        # The matcher would take each line of a longer value for a secret, however common it is.
        lines = tuple(value for value in self._sought if b"\n" not in value)
        self._texts = [re.compile(re.escape(value)) for value in self._sought if b"\n" in value]
        self._matcher, self._in_utf16 = (
            SecretMatcher(lines),
            SecretMatcher(tuple(map(_wide, lines))),
        )

    def refuse(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        """Catches a value that the user's shell has expanded, or that another variable repeats."""
        places = {f"the variable {name}": text for name, text in variables.items()}
        places["the command line"] = "\0".join(command)
        for value, name in self._names.items():
            for place, text in places.items():
                if len(value) >= _SHORTEST and value in os.fsencode(text):
                    raise SetupError(
                        f"{place} holds the real value of {name}. Let the sandbox expand its"
                        f" placeholder instead, as in: sh -c '... \"${name}\"'"
                    )

    def redact(self, view: FilesystemView, git_folders: set[Path]) -> None:
        """Makes the command see placeholders in a file such as `.env`."""
        if not self._sought:
            return
        files = {str(folder / "config") for folder in git_folders}
        files.update(str(path) for name in _SYSTEM_FILES for path in Path("/etc").glob(name))
        for path in view.named:
            files.update(_likely_files(view, path, _DEPTH) if path.is_dir() else [str(path)])
            files.update(_nearest_files(view, path))
        for name in sorted(filter(self._is_in, files)):
            file = (resolved := resolve_path(Path(name))).end
            if not view.shows(file):
                continue
            # If the command removed the link, the next run would not find the file.
            if str(file) not in files and view.replaceable_link(resolved):
                raise SetupError(
                    f"{printable(name)} leads to a real secret, by a link that the command could"
                    " remove. Put the file in the link's place"
                )
            # Its history may show the value, and the placeholder would be committed.
            if file.parent not in git_folders and (tracked := git.tracks(file)) is not False:
                cause = "tracks it" if tracked else "(2.35 or later) cannot say if it tracks it"
                raise SetupError(
                    f"{printable(file)} holds a real secret, and git {cause}. Move the value"
                    " elsewhere; if it was ever committed, replace the secret"
                )
            view.redact(file, self._rewrite)

    def _is_in(self, name: str) -> bool:
        with suppress(OSError):
            if os.path.isfile(name) and 0 < os.path.getsize(name) <= _MOST_BYTES:
                with open(name, "rb", buffering=0) as file:
                    return bool(self._find(file.read(_MOST_BYTES)))
        return False

    def _find(self, text: bytes) -> list[Span]:
        wide = text.startswith((BOM_UTF16_LE, BOM_UTF16_BE))
        spans = (self._in_utf16 if wide else self._matcher).find(text)
        return spans + [found.span() for each in self._texts for found in each.finditer(text)]

    def _rewrite(self, text: bytes) -> bytes:
        text = _BASE64.sub(self._in_login, self._swap(text))
        return mask(text, self._find(text))

    def _swap(self, text: bytes) -> bytes:
        for value in sorted(self._swaps, key=len, reverse=True):
            text = text.replace(value, self._swaps[value])
        return text

    def _in_login(self, encoded: re.Match[bytes]) -> bytes:
        """Swaps a value inside a Basic login, such as CI checkouts leave in git's config."""
        with suppress(ValueError):
            if (swapped := self._swap(login := b64decode(encoded[0]))) != login:
                return b64encode(swapped)
        return encoded[0]


def _likely_files(view: FilesystemView, folder: Path, depth: int) -> Iterator[str]:
    every = any(_OF_SETTINGS(each.name) for each in (folder, folder.parent))
    if not os.access(folder, os.R_OK | os.X_OK) and folder.stat().st_uid == os.getuid():
        # An earlier run may have made it unreadable, and still know the names in it.
        view.hide(folder, None)
        return
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                if every or _LIKELY(entry.name):
                    yield entry.path
            elif depth and not _SKIPPED(entry.name) and view.shows(Path(entry)):
                yield from _likely_files(view, Path(entry), depth - 1)


def _nearest_files(view: FilesystemView, root: Path) -> Iterator[str]:
    pending, count, size = deque([root]), 0, 0
    while pending:
        with suppress(OSError), os.scandir(pending.popleft()) as entries:
            for entry in entries:
                if (count := count + 1) > _OTHER_FILES or size > _OTHER_BYTES:
                    return
                if entry.is_dir(follow_symlinks=False):
                    if (
                        entry.name != ".git"
                        and not _SKIPPED(entry.name)
                        and view.shows(Path(entry))
                    ):
                        pending.append(Path(entry))
                elif entry.is_file(follow_symlinks=False) and entry.stat().st_size <= _MOST_BYTES:
                    size += entry.stat().st_size
                    yield entry.path
