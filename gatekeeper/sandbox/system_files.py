"""Copies of files in /etc that would not work inside as they are.

A user namespace shows root's files as nobody's, and the sandbox cannot reach a directory service.
"""

import glob
import grp
import os
import pwd
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gatekeeper.sandbox.view import FilesystemView, Mode

_SSH = Path("/etc/ssh")
_INCLUDE = re.compile(r"^[ \t]*include[ \t=]+(.*)", re.IGNORECASE | re.MULTILINE)
_WORD = re.compile(r'"([^"]*)"|(\S+)')


def system_files(view: FilesystemView, home: Path) -> dict[Path, bytes]:
    files = {**_ssh_includes(view), **dict(_account(home))}
    return {path: content for path, content in files.items() if _is_plainly_shown(view, path)}


def _is_plainly_shown(view: FilesystemView, path: Path) -> bool:
    return view.mode(path) is Mode.READ and path not in view.guards


def _ssh_includes(view: FilesystemView) -> dict[Path, bytes]:
    """ssh refuses an included file that is neither root's nor the user's. A copy is the user's."""
    found: dict[Path, bytes] = {}
    pending = [_SSH / "ssh_config"]
    while pending:
        path = Path(os.path.realpath(pending.pop()))
        if path in found or not (_is_plainly_shown(view, path) and os.path.isfile(path)):
            continue
        with suppress(OSError):
            found[path] = path.read_bytes()
            for line in _INCLUDE.findall(os.fsdecode(found[path])):
                for quoted, bare in _WORD.findall(line):
                    pending += map(Path, glob.glob(str(_SSH / (quoted or bare))))
    return found


def _account(home: Path) -> Iterator[tuple[Path, bytes]]:
    """ssh, git and whoami fail for a user without an entry, as one from LDAP would be inside."""
    uid, gid = os.getuid(), os.getgid()
    user = group = f"user{uid}"
    with suppress(KeyError):
        user = pwd.getpwuid(uid).pw_name
    with suppress(KeyError):
        group = grp.getgrgid(gid).gr_name
    folder = home if re.fullmatch(r"[^:\n]+", str(home)) else "/"
    for name, number, entry in (
        ("/etc/passwd", uid, f"{user}:x:{uid}:{gid}::{folder}:/bin/sh\n"),
        ("/etc/group", gid, f"{group}:x:{gid}:\n"),
    ):
        with suppress(OSError):
            content = (path := Path(name).resolve()).read_bytes()
            if not re.search(rb"(?m)^[^:\n]*:[^:\n]*:%d:" % number, content):
                yield path, os.fsencode(entry) + content
