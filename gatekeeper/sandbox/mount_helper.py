"""Adds mounts to a sandbox that bubblewrap has already made.

This is a separate process, because it must be in the sandbox's mount namespace and the gate must
not. It stays out of the sandbox's PID namespace, so the command cannot reach it. Its text is run
by a bare interpreter, so it imports only the standard library.

Each request and each answer is a line of JSON. The first request is the id of a process in the
sandbox. An answer is null, or the text of an error.
"""

import ctypes
import json
import os
import struct
import sys

# These numbers are the same on every architecture.
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_OPEN_TREE_CLONE, _AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = 0x1, 0x100, 0x1000
_MOVE_BY_DESCRIPTORS, _READ_ONLY = 0x4 | 0x40, 0x1
_libc = ctypes.CDLL(None, use_errno=True)


def _syscall(*arguments: int | bytes) -> int:
    result: int = _libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _mount(sources: int, source: str | None, path: str, identity: list[int]) -> None:
    """Mounts a file of `sources` at the path. Without a source, it makes the path read-only."""
    opened = [target := os.open(path, os.O_PATH | os.O_NOFOLLOW)]
    try:
        status = os.fstat(target)
        if [status.st_dev, status.st_ino] != identity:
            raise OSError(0, "it changed again")
        if source:
            flags = _OPEN_TREE_CLONE | _AT_SYMLINK_NOFOLLOW
            opened.append(tree := _syscall(_OPEN_TREE, sources, source.encode(), flags))
        else:
            flags = _OPEN_TREE_CLONE | _AT_EMPTY_PATH
            opened.append(tree := _syscall(_OPEN_TREE, target, b"", flags))
            attributes = struct.pack("4Q", _READ_ONLY, 0, 0, 0)
            _syscall(_MOUNT_SETATTR, tree, b"", _AT_EMPTY_PATH, attributes, len(attributes))
        _syscall(_MOVE_MOUNT, tree, b"", target, b"", _MOVE_BY_DESCRIPTORS)
    finally:
        for fd in opened:
            os.close(fd)


def main(user_namespace: int, sources_path: str) -> None:
    if not (pid := sys.stdin.readline().strip()):
        return
    mount_namespace = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
    os.setns(user_namespace)
    os.setns(mount_namespace)
    # The command has not started yet, so it cannot have moved this folder.
    sources = os.open(sources_path, os.O_PATH)
    print("null", flush=True)
    for line in sys.stdin:
        try:
            _mount(sources, *json.loads(line))
            print("null", flush=True)
        except OSError as error:
            print(json.dumps(error.strerror), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
    os._exit(0)  # A normal exit could import modules, which would now come from the sandbox.
