"""Has Chromium, which reads no variable and no system file of roots, trust the gate."""

import os
from contextlib import ExitStack, suppress
from pathlib import Path

from gatekeeper.environment.nss import DATABASE
from gatekeeper.sandbox.mounts import Mounts
from gatekeeper.sandbox.paths import RUNTIME
from gatekeeper.sandbox.view import FilesystemView, Mode

_FOLDER = RUNTIME / "nssdb"


def add_nss_database(mounts: Mounts, view: FilesystemView, home: Path, content: bytes) -> None:
    """The home gets only a link, so a lasting home never keeps a CA that has been replaced."""
    mounts.arguments += ["--perms", "0600", "--file", mounts.data(content), str(_FOLDER / DATABASE)]
    link = home / ".pki" / "nssdb"
    if view.mode(link) is Mode.SCRATCH:
        mounts.arguments += ["--symlink", str(_FOLDER), str(link)]
    elif view.writable(link) and home != Path.home().resolve():  # The user's browser reads that.
        # An earlier command may have left a symbolic link on the way, or a database of its own.
        with suppress(OSError), ExitStack() as stack:
            with suppress(FileExistsError):
                link.parent.mkdir(0o700)
            parent = os.open(link.parent, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            stack.callback(os.close, parent)
            os.symlink(_FOLDER, link.name, dir_fd=parent)
