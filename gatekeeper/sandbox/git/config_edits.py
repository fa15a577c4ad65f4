"""Compares and edits the text of git configs, key by key."""

import os
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gatekeeper.sandbox.git import files

_MOST_EDITS = 500  # Each takes a process.
_LOCK_SECONDS = 1.0

# This maps each key to its values, in order. In a set of changes, no value means removal.
type Values = dict[str, list[str | None]]


class ConfigError(Exception):
    """A config cannot be read or edited. The text says why."""


def values_in(text: str) -> Values:
    if files.too_large_to_parse(text) or (settings := files.parse(text)) is None:
        raise ConfigError("git cannot read it")
    values: Values = {}
    for key, value in settings:
        values.setdefault(key, []).append(value)
    return values


def changes_between(old: Values, new: Values) -> Values:
    return {key: new.get(key, []) for key in old | new if old.get(key) != new.get(key)}


def edited(text: str, changes: Mapping[str, list[str | None]], scratch: Path) -> str:
    """Git makes the edits, so that comments and order stay. `scratch` is out of the sandbox."""
    if not changes:
        return text
    if sum(len(values) + 1 for values in changes.values()) > _MOST_EDITS:
        raise ConfigError("it has too many changes")
    expected = values_in(text)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        (draft := Path(folder, "config")).write_bytes(os.fsencode(text))
        for key, values in changes.items():
            if expected.pop(key, None):
                files.configure(draft, "--unset-all", "--", key)
            for value in values:
                expected.setdefault(key, []).append(given := "true" if value is None else value)
                files.configure(draft, "--add", "--", key, given)
        result = files.read(draft)
    # Some versions of git write a value in a way that they then read differently.
    if values_in(result) != expected:
        raise ConfigError("git cannot edit it")
    return result


def read_config(file: Path) -> str:
    """Follows no link and blocks on no pipe, as the command may have put either there."""
    try:
        fd = os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        return ""
    with open(fd, "rb") as stream:
        content = stream.read(files.MOST_BYTES + 1) or b""
    if len(content) > files.MOST_BYTES:
        raise ConfigError("it is too large")
    return os.fsdecode(content)


def replace_config(file: Path, old: str, new: str) -> os.stat_result:
    """Puts a new file in its place. Raises InterruptedError if it no longer holds `old`."""
    lock = file.with_name(f"{file.name}.lock")
    deadline = time.monotonic() + _LOCK_SECONDS
    while os.path.lexists(lock) and time.monotonic() < deadline:
        time.sleep(0.01)
    with tempfile.NamedTemporaryFile(
        dir=file.parent, prefix=".gatekeeper-", delete_on_close=False
    ) as draft:
        draft.write(os.fsencode(new))
        draft.flush()
        os.fchmod(draft.fileno(), file.lstat().st_mode & 0o666 if file.exists() else 0o644)
        source = Path(draft.name)
        # Git fails at once on a lock, so the lock is taken last and held briefly. One that has
        # stayed for this long is stale, or belongs to the frozen command.
        with suppress(OSError):
            os.link(source, lock)
            source = lock
        try:
            if read_config(file) != old:
                raise InterruptedError(0, "it changed again")
            source.rename(file)
        except BaseException:
            source.unlink()
            raise
        finally:
            Path(draft.name).unlink(missing_ok=True)
        return os.fstat(draft.fileno())
