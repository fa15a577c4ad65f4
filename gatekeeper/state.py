"""The state folder: keys that are made once and must outlive the process."""

import os
import secrets
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

_KEY_BYTES = 32

# A stamp differs whenever a file has changed. It is None for a file that is not there.
Stamp = tuple[int, int, int] | None

_LAST_RUN = "last-run"
LIVE_SOCKETS = "live"


class StateError(Exception):
    """The state folder cannot be used."""


def state_dir(given: Path | None) -> Path:
    if given is not None:
        return given.absolute()
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "gatekeeper"


def note_last_run(state: Path, log: Path) -> None:
    """Points a link at the run's audit log, which may lie anywhere."""
    draft = state / f"{_LAST_RUN}.{os.urandom(8).hex()}"
    draft.symlink_to(log)
    draft.replace(state / _LAST_RUN)


def last_run_log(state: Path) -> Path:
    link = state / _LAST_RUN
    if link.is_symlink():
        return link.readlink()
    # The names of the logs start with the time.
    if log := max((state / "runs").glob("*.jsonl"), default=None):
        return log
    raise StateError(f"{state} holds no log of a run. If you gave `run` a --state-dir, repeat it")


def read_or_create(path: Path, make: Callable[[], bytes]) -> bytes:
    """Return the file's content. Of several processes that create it at once, one wins for all."""
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent) as draft:
                draft.write(make())
                draft.flush()
                os.fsync(draft.fileno())
                try:
                    os.link(draft.name, path)
                except FileExistsError:
                    return path.read_bytes()
        return path.read_bytes()
    except OSError as error:
        raise StateError(
            f"cannot use {path}: {error.strerror}. Name a writable folder with --state-dir."
        ) from None


def make_public_folder(directory: Path) -> None:
    """New folders are readable whatever the umask: the sandbox is often another user."""
    for folder in (*reversed(directory.parents), directory):
        if not folder.is_dir():
            folder.mkdir(exist_ok=True)
            folder.chmod(0o755)


def replace_file(path: Path, content: bytes) -> None:
    """Replace it atomically, without following a link in its place. Raises OSError."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete_on_close=False) as draft:
        draft.write(content)
        draft.close()
        os.replace(draft.name, path)


def nameless_file(label: str) -> int:
    """Return a descriptor for other processes to share. Without memfd, the file is on a disk."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create(label)
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


@contextmanager
def short_path(path: Path) -> Iterator[str]:
    """Gives a name for a Unix socket that fits its address, which holds only 108 bytes."""
    if not os.path.isdir("/proc/self/fd"):
        yield str(path)
        return
    folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def stamp(path: Path) -> Stamp:
    # stat follows links, so the swap of a mounted volume's link shows as another inode.
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_ino, status.st_size


def placeholder_key(folder: Path) -> bytes:
    return _key(folder / "placeholder.key", "placeholders")


def store_key(folder: Path) -> bytes:
    return _key(folder / "store.key", "tokens")


def webhook_key(folder: Path) -> bytes:
    return _key(folder / "webhook.key", "signatures")


def _key(path: Path, products: str) -> bytes:
    key = read_or_create(path, lambda: secrets.token_hex(_KEY_BYTES).encode() + b"\n").strip()
    if len(key) < 2 * _KEY_BYTES:
        raise StateError(
            f"{path} is too short to be a key. Restore it, or delete it to get new {products}."
        )
    return key
