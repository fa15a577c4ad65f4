"""Forwards connections from ports on the host's loopback to ports on the sandbox's.

This is a separate process, because it must be in the sandbox's network and the gate must not. Its
text is run by a bare interpreter, so it imports only the standard library.
"""

import asyncio
import json
import os
import socket
import sys
from contextlib import closing, suppress
from functools import partial

_CHUNK = 65536


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while data := await reader.read(_CHUNK):
        writer.write(data)
        await writer.drain()
    writer.write_eof()


async def _forward(port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        try:
            answers, requests = await asyncio.open_connection("127.0.0.1", port)
        except OSError:  # A server that listens on "localhost" may have bound only ::1.
            answers, requests = await asyncio.open_connection("::1", port)
        with closing(requests):
            await asyncio.gather(_copy(reader, requests), _copy(answers, writer))


async def _serve(listeners: list[tuple[int, int]]) -> None:
    for fd, port in listeners:
        await asyncio.start_server(partial(_forward, port), sock=socket.socket(fileno=fd))
    # Standard input is a pipe from the gate, so this ends however the gate does.
    await asyncio.to_thread(sys.stdin.read)
    os._exit(0)


if __name__ == "__main__":
    namespaces, published = json.loads(sys.argv[1])
    for namespace in namespaces:
        os.setns(namespace)
    asyncio.run(_serve(published))
