"""Turns a view into bubblewrap's arguments, and holds open what it mounts."""

import fcntl
import os
import stat
from contextlib import ExitStack, suppress
from pathlib import Path

from gatekeeper.environment.folder import write_below
from gatekeeper.policy.errors import printable
from gatekeeper.sandbox.host import SetupError
from gatekeeper.sandbox.view import FilesystemView, Mode
from gatekeeper.state import nameless_file


class Mounts(ExitStack):
    """Close it only when the sandbox is gone: removing a stub also removes its mount."""

    def __init__(self) -> None:
        super().__init__()
        self.arguments: list[str] = []
        self.descriptors: list[int] = []
        self.mounted: dict[Path, os.stat_result] = {}
        self._guarded: dict[Path, os.stat_result] = {}

    def add(self, view: FilesystemView) -> None:
        for path in sorted(view.mounts):
            try:
                self._mount(path, view)
            except OSError as error:
                raise SetupError(
                    f"cannot mount {printable(path)}: {error.strerror}. Check the permissions of"
                    " it and its folder"
                ) from None
        # This comes last, because a hidden folder may need mount points for shares inside it.
        for path, status in self._guarded.items():
            if view.mounts[path] is Mode.HIDDEN and stat.S_ISDIR(status.st_mode):
                self.arguments += ["--remount-ro", str(path)]
        for link, target in view.links.items():
            if view.mode(link) is Mode.SCRATCH:
                self.arguments += ["--symlink", target, str(link)]

    def add_file(self, path: Path, content: bytes, mode: int = 0o444) -> None:
        self.arguments += [
            "--perms",
            f"{mode:04o}",
            "--ro-bind-data",
            self.data(content),
            str(path),
        ]

    def add_folder(self, path: Path, source: Path, mode: Mode) -> None:
        """Mounts a folder of the run's own."""
        self.arguments += ["--bind" if mode is Mode.WRITE else "--ro-bind", str(source), str(path)]

    def add_default(self, home: Path, name: Path, content: bytes, view: FilesystemView) -> None:
        """Adds a file that the command may change. A lasting home keeps the file that it has."""
        path = home / name
        if view.mode(path) is Mode.SCRATCH:
            self.arguments += ["--perms", "0600", "--file", self.data(content), str(path)]
        elif view.writable(path) and path.resolve() == path and not os.path.lexists(path):
            try:
                write_below(home, str(name), content)
            except OSError as error:
                raise SetupError(f"cannot write {printable(path)}: {error.strerror}") from None

    def add_input(self, path: Path) -> bool:
        """Mounts the file behind standard input read-only at `path`, if there is such a file.

        The command could otherwise open the user's descriptor for writing, through /proc.
        """
        status, name = os.fstat(0), os.readlink("/proc/self/fd/0")
        if not (stat.S_ISREG(status.st_mode) and os.access(name, os.R_OK)):
            return False
        if fcntl.fcntl(0, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY:
            return False
        self.descriptors.append(fd := self._hold(os.open("/proc/self/fd/0", os.O_PATH)))
        self.arguments += ["--ro-bind-fd", str(fd), str(path)]
        return True

    def data(self, content: bytes) -> str:
        """Returns the number of a descriptor from which the sandbox's set-up can read `content`."""
        fd = self._hold(nameless_file("data"))
        os.pwrite(fd, content, 0)
        self.descriptors.append(fd)
        return str(fd)

    def guarded_as(self, status: os.stat_result) -> Path | None:
        return next((p for p, own in self._guarded.items() if os.path.samestat(own, status)), None)

    def _mount(self, path: Path, view: FilesystemView) -> None:
        mode = view.mounts[path]
        if mode is Mode.SCRATCH:
            self.arguments += ["--tmpfs", str(path)]
            return
        made = False
        if path in view.guards and not os.path.lexists(path):
            if not os.access(path.parent, os.W_OK) and not _could_unlock(path.parent):
                return
            made = _make(path, view.guards[path], 0o777 if path in view.disposable else 0o700)
        # Mounting a descriptor keeps another sandbox from swapping the path for a link. Holding it
        # open also keeps the inode's number from being used again.
        fd = self._hold(os.open(path, os.O_PATH | os.O_NOFOLLOW))
        status = os.fstat(fd)
        if stat.S_ISLNK(status.st_mode) or os.readlink(f"/proc/self/fd/{fd}") != str(path):
            raise SetupError(f"{printable(path)} changed while the sandbox was made. Try again")
        self.mounted[path] = status
        if path in view.guards:
            self._guarded[path] = status
            self._share_stub(path, fd, view.guards[path], made or path in view.disposable)
        if path in view.linked:
            return
        if copy := view.private.get(path):
            self.add_folder(path, copy, Mode.WRITE)
        elif rewrite := view.redacted.get(path):
            content = Path(f"/proc/self/fd/{fd}").read_bytes()
            self.add_file(path, rewrite(content), status.st_mode & 0o777 | 0o400)
        elif mode is not Mode.HIDDEN:
            self.descriptors.append(fd)
            flag = "--bind-fd" if mode is Mode.WRITE else "--ro-bind-fd"
            self.arguments += [flag, str(fd), str(path)]
        elif stat.S_ISDIR(status.st_mode):
            self.arguments += ["--tmpfs", str(path)]
        else:
            self.add_file(path, view.substitutes.get(path, b""))

    def _share_stub(self, path: Path, held: int, stub: bytes | None, ours: bool) -> None:
        """Runs in one folder share its stubs, and the last run to end removes them."""
        with suppress(OSError):
            # A folder may be a stub that is not empty, because it holds another run's stubs.
            if _is_stub(held, stub) or (ours and stat.S_ISDIR(os.fstat(held).st_mode)):
                fd = self._hold(os.open(f"/proc/self/fd/{held}", os.O_RDONLY))
                fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
                if ours:
                    self.callback(_remove, path, fd, stub)

    def _hold(self, fd: int) -> int:
        self.callback(os.close, fd)
        return fd


def _could_unlock(folder: Path) -> bool:
    return folder.stat().st_uid == os.getuid() and not os.statvfs(folder).f_flag & os.ST_RDONLY


def _make(path: Path, stub: bytes | None, folder_mode: int) -> bool:
    try:
        if stub is None:
            path.mkdir(folder_mode)
        else:
            with path.open("xb") as file:
                file.write(stub)
    except FileExistsError:
        return False
    return True


def _is_stub(fd: int, stub: bytes | None) -> bool:
    path = Path(f"/proc/self/fd/{fd}")
    if stub is None:
        return path.is_dir() and not os.listdir(path)
    return path.is_file() and path.stat().st_size == len(stub) and path.read_bytes() == stub


def _remove(path: Path, fd: int, stub: bytes | None) -> None:
    with suppress(OSError):
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(fd), path.lstat()) and _is_stub(fd, stub):
            (os.rmdir if stub is None else os.unlink)(path)
