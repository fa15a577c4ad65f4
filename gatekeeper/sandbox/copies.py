"""Keeps copies of the real secrets from the command: in its arguments, variables and files."""

import os
import re
from base64 import b64decode, b64encode
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from gatekeeper.broker.placeholders import key_id
from gatekeeper.broker.sources import plain
from gatekeeper.exchange.scrub import SecretMatcher, Span, mask
from gatekeeper.policy import Policy, Secret
from gatekeeper.policy.errors import printable
from gatekeeper.policy.sources import AwsKeys, Origin
from gatekeeper.sandbox import git
from gatekeeper.sandbox.host import SetupError
from gatekeeper.sandbox.view import View, route

# Shorter values turn up in ordinary text, as "postgres" does in a project's files.
_SHORTEST, _SHORTEST_IN_FILES = 8, 12
_DEPTH = 4
_MOST_BYTES = 256 * 1024
# Reading every file would take too long, so these are the ones in which people keep keys.
_WORDS = "env|secret|credential|token|key|config|setting|mcp"
_LIKELY = re.compile(
    rf"(?i)^\.|{_WORDS}|\.(?:ya?ml|toml|ini|cfg|conf|properties|tfvars|sh)$"
).search
_OF_SETTINGS = re.compile(rf"(?i)\..*|(?:{_WORDS}|conf|environment)s?").fullmatch
_SKIPPED = re.compile(r"node_modules|site-packages|(?:[._].*)?cache_*").fullmatch
_BASE64 = re.compile(rb"[A-Za-z0-9+/]{16,}+={0,2}")
_KEY_LINE = re.compile(rb"[A-Za-z0-9+/]{60,}")
_AWS_KEY_ID = re.compile(rb"A[KS]IA[A-Z0-9]{16}").fullmatch  # which is no secret


def _values(origin: Origin) -> tuple[bytes, ...]:
    """What can be had without running or calling anything, or draining a pipe."""
    if isinstance(origin, str) and (origin.startswith("env:") or os.path.isfile(origin[5:])):
        return plain(origin).known()
    return ()


def _stand_ins(secret: Secret, placeholder: str) -> dict[Origin, str]:
    if isinstance(spec := secret.spec, AwsKeys):
        return {spec.key_id: key_id(placeholder), spec.secret_key: placeholder}
    return {secret.origin: placeholder}


def _wide(text: bytes) -> bytes:
    """As it stands in UTF-16 of either byte order, which is what PowerShell saves."""
    return text.decode("latin-1").encode("utf-16-le")[:-1]


class Copies:
    def __init__(self, policy: Policy, placeholders: Mapping[str, str]) -> None:
        self._names: dict[bytes, str] = {}  # by value
        self._swaps: dict[bytes, bytes] = {}
        for name, secret in policy.secrets.items():
            origins = [f"env:{v}" for v in secret.source_variables if not v.endswith("_FILE")]
            origins += [f"file:{path}" for path in secret.source_files]
            for value in (v for each in origins for v in _values(each) if not _AWS_KEY_ID(v)):
                # Of a private key, only the body is secret, and it is quoted in many ways.
                parts = _KEY_LINE.findall(value) if b"\n" in value else []
                self._names |= dict.fromkeys([value, *parts], name)
            for origin, text in _stand_ins(secret, placeholders[name]).items():
                for value in (v for v in _values(origin) if len(v) >= _SHORTEST_IN_FILES):
                    self._swaps |= {value: text.encode(), _wide(value): _wide(text.encode())}
        self._sought = [value for value in self._names if len(value) >= _SHORTEST_IN_FILES]
        # Needles would take each line of a longer text for a secret, however common.
        lines = tuple(value for value in self._sought if b"\n" not in value)
        self._texts = [re.compile(re.escape(value)) for value in self._sought if b"\n" in value]
        self._needles, self._in_utf16 = (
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

    def cover(self, view: View, git_folders: set[Path]) -> None:
        """The command sees a file such as `.env` with placeholders in it."""
        if not self._sought:
            return
        files = {str(folder / "config") for folder in git_folders}
        for path in view.named:
            files.update(_likely_files(view, path, _DEPTH) if path.is_dir() else [str(path)])
        for name in sorted(filter(self._is_in, files)):
            file = (way := route(Path(name))).end
            if not view.shows(file):
                continue
            if str(file) not in files and view.loose_link(way):  # the next run would not find it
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
            view.cover(file, self._disguise)

    def _is_in(self, name: str) -> bool:
        with suppress(OSError):
            if os.path.isfile(name) and 0 < os.path.getsize(name) <= _MOST_BYTES:
                with open(name, "rb", buffering=0) as file:
                    return bool(self._find(file.read(_MOST_BYTES)))
        return False

    def _find(self, text: bytes) -> list[Span]:
        wide = text.startswith((BOM_UTF16_LE, BOM_UTF16_BE))
        spans = (self._in_utf16 if wide else self._needles).find(text)
        return spans + [found.span() for each in self._texts for found in each.finditer(text)]

    def _disguise(self, text: bytes) -> bytes:
        text = _BASE64.sub(self._in_login, self._swap(text))
        return mask(text, self._find(text))

    def _swap(self, text: bytes) -> bytes:
        for value in sorted(self._swaps, key=len, reverse=True):
            text = text.replace(value, self._swaps[value])
        return text

    def _in_login(self, encoded: re.Match[bytes]) -> bytes:
        """A Basic login, as CI checkouts leave one in git's config."""
        with suppress(ValueError):
            if (swapped := self._swap(login := b64decode(encoded[0]))) != login:
                return b64encode(swapped)
        return encoded[0]


def _likely_files(view: View, folder: Path, depth: int) -> Iterator[str]:
    every = any(_OF_SETTINGS(each.name) for each in (folder, folder.parent))
    if not os.access(folder, os.R_OK | os.X_OK) and folder.stat().st_uid == os.getuid():
        view.hide(folder, None)  # an earlier run may have closed it, knowing the names inside
        return
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                if every or _LIKELY(entry.name):
                    yield entry.path
            elif depth and not _SKIPPED(entry.name) and view.shows(Path(entry)):
                yield from _likely_files(view, Path(entry), depth - 1)
