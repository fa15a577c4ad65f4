"""Starts gatekeeper without its imports, which are most of what a short run costs.

`warm.py serve SOCKET` imports it once and forks for each caller. `warm.py SOCKET ARGUMENTS...`
is a caller: the fork gets its arguments, variables, folder and streams, and dies with it.
"""

import _socket
import marshal
import os
import sys


def call(path, arguments):
    channel = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    channel.connect(path)
    streams = b"".join(fd.to_bytes(4, sys.byteorder) for fd in range(3))
    orders = marshal.dumps((arguments, dict(os.environ), os.getcwd()))
    channel.sendmsg([orders], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
    return channel.recv(1)[0]


def serve(path):
    import gc
    import socket

    import hyperscan  # noqa: F401

    import gatekeeper.cli.run
    import gatekeeper.sandbox.run
    import gatekeeper.server.live
    import gatekeeper.server.worker  # noqa: F401
    from gatekeeper.cli.main import main

    gc.freeze()
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(path)
    listener.listen()
    print("warm", flush=True)
    while True:
        with listener.accept()[0] as channel:
            if not os.fork():
                listener.close()
                become(channel, main)
        os.waitpid(-1, os.WNOHANG)


def become(channel, main):
    import fcntl
    import signal
    import socket
    import traceback

    orders, streams, _, _ = socket.recv_fds(channel, 1 << 20, 3)
    arguments, variables, folder = marshal.loads(orders)
    fcntl.fcntl(channel, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(channel, fcntl.F_SETSIG, signal.SIGKILL)  # when the caller's end closes
    fcntl.fcntl(channel, fcntl.F_SETFL, os.O_ASYNC)
    for number, fd in enumerate(streams):
        os.dup2(fd, number)
        os.close(fd)
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(folder)
    sys.argv[1:], code = arguments, 1
    try:
        main()
    except SystemExit as end:
        code = end.code or 0
    except BaseException:
        traceback.print_exc()
    sys.stderr.flush()
    channel.send(bytes([code]))
    os._exit(0)


if __name__ == "__main__":
    sys.exit(serve(sys.argv[2]) if sys.argv[1] == "serve" else call(sys.argv[1], sys.argv[2:]))
