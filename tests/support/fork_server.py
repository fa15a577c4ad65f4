"""`fork_server.py FD MODULE...` imports the modules, and forks a gatekeeper for each order."""

import gc
import io
import marshal
import os
import runpy
import socket
import sys
import time
from importlib import import_module, reload


def next_order(channel):
    """Returns only in a fork, which is an orphan for the caller to adopt."""
    while True:
        order, streams, _, _ = socket.recv_fds(channel, 1 << 20, 3)
        if not order:
            os._exit(0)
        if not (parent := os.fork()):
            if os.fork():
                os._exit(0)
            return streams, *marshal.loads(order)
        for fd in streams:
            os.close(fd)
        os.waitpid(parent, 0)
        channel.send(b"0")


def reopen_streams(unbuffered):
    """As Python opens them, since it then looks at what kind of file each is."""
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        direct = unbuffered and fd > 0
        binary = open(fd, "wb" if fd else "rb", 0 if direct else -1, closefd=False)  # noqa: SIM115
        by_line = not direct and (fd == 2 or binary.isatty())
        errors = getattr(sys, name).errors
        stream = io.TextIOWrapper(binary, "utf-8", errors, "\n", by_line, direct)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)


def become(channel):
    streams, arguments, variables, folder, umask, new_session = next_order(channel)
    with channel:
        if new_session:
            os.setsid()
        channel.send(b"%d" % os.getpid())
    for number, fd in enumerate(streams):
        os.dup2(fd, number)
        os.close(fd)
    os.environ.clear()
    os.environ.update(variables)
    time.tzset()
    reopen_streams(bool(variables.get("PYTHONUNBUFFERED")))
    os.umask(umask)
    os.chdir(folder)
    sys.path.insert(0, folder)
    sys.argv[1:] = arguments
    # Its import maps a counter that forks share, and separate gates must not.
    reload(import_module("gatekeeper.server.stderr"))


if __name__ == "__main__":
    gc.disable()
    for module in sys.argv[2:]:
        import_module(module)
    gc.freeze()
    gc.enable()
    become(socket.socket(fileno=int(sys.argv[1])))
    runpy.run_module("gatekeeper", run_name="__main__", alter_sys=True)
