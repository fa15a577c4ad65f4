"""Serves the local routes on STATE_DIR/live/PID.sock, one call for each connection.

No sandbox of `run` sees the state folder, and no rule leads to a Unix socket. If a sandbox is given
the folder all the same, its processes are refused because they have another PID namespace.
"""

import asyncio
import os
import pwd
import socket
import struct
import sys
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from http import HTTPStatus
from pathlib import Path

import h11

from gatekeeper.limits import KIB
from gatekeeper.live.api import STREAM_TYPE, ApiError, LiveCaller, encode
from gatekeeper.live.local import LocalRoutes
from gatekeeper.state import LIVE_SOCKETS, short_path

_CALL_BYTES = 64 * KIB
_CALL_SECONDS = 10
_STRANGER = "the gate answers only its own user, and nobody in a sandbox or a container"
_CREDENTIALS = struct.Struct("iII")  # This is struct ucred: the process, the user and the group.


def bind_socket(state: Path) -> tuple[socket.socket, Path]:
    """Raises OSError."""
    folder = state / LIVE_SOCKETS
    folder.mkdir(0o700, exist_ok=True)
    # It gets its name once it listens, because a client removes a socket that refuses.
    draft, path = folder / f"{os.getpid()}.new", folder / f"{os.getpid()}.sock"
    draft.unlink(missing_ok=True)
    sock = socket.socket(socket.AF_UNIX)
    try:
        with short_path(draft) as address:
            sock.bind(address)
        draft.chmod(0o600)
        sock.listen()
        draft.replace(path)
    except OSError:
        sock.close()
        raise
    return sock, path


@asynccontextmanager
async def serving(sock: socket.socket, path: Path, routes: LocalRoutes) -> AsyncIterator[None]:
    clients: set[asyncio.Task[None]] = set()

    def on_client(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        clients.add(task := asyncio.create_task(_serve(routes, reader, writer)))
        task.add_done_callback(clients.discard)

    server = await asyncio.start_unix_server(on_client, sock=sock)
    try:
        yield
    finally:
        server.close()
        with suppress(OSError):
            path.unlink()
        for task in clients:
            task.cancel()


async def _serve(
    routes: LocalRoutes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    try:
        with suppress(OSError):
            # This comes first, since the peer could end and leave its PID to another process.
            caller = _identify(writer.get_extra_info("socket"))
            try:
                async with asyncio.timeout(_CALL_SECONDS):
                    call = await _read_call(reader)
                if caller is None:
                    raise ApiError(403, _STRANGER)
                result = await routes.call(caller, *call)
            except ApiError as error:
                _reply(writer, error.status, {"detail": str(error)})
                return
            if isinstance(result, AsyncGenerator):
                await _stream(result, reader, writer)
            else:
                _reply(writer, 200, result)
    finally:
        writer.close()


async def _read_call(reader: asyncio.StreamReader) -> tuple[str, str, bytes]:
    http = h11.Connection(h11.SERVER, max_incomplete_event_size=_CALL_BYTES)
    method, target, body = "", "", b""
    try:
        while not isinstance(event := http.next_event(), h11.EndOfMessage):
            if isinstance(event, h11.Request):
                method, target = event.method.decode(), event.target.decode()
            elif isinstance(event, h11.Data):
                if len(body := body + event.data) > _CALL_BYTES:
                    raise ApiError(413, f"a call has at most {_CALL_BYTES} bytes")
            elif event is h11.NEED_DATA:
                http.receive_data(await reader.read(_CALL_BYTES))
            else:
                raise ConnectionResetError
    except h11.RemoteProtocolError:
        raise ApiError(400, "this is not an HTTP request") from None
    return method, target, body


def _head(status: int, content_type: str, more: str = "") -> bytes:
    line = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}"
    return f"{line}\r\nContent-Type: {content_type}\r\nConnection: close\r\n{more}\r\n".encode()


def _reply(writer: asyncio.StreamWriter, status: int, value: object) -> None:
    body = encode(value)
    if not writer.is_closing():
        writer.write(_head(status, "application/json", f"Content-Length: {len(body)}\r\n") + body)


async def _stream(
    lines: AsyncGenerator[bytes], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    async def send() -> None:
        with suppress(OSError):
            async with aclosing(lines):
                async for line in lines:
                    if writer.is_closing():
                        return
                    writer.write(line)
                    await writer.drain()

    writer.write(_head(200, STREAM_TYPE))
    sending = asyncio.create_task(send())
    try:
        await reader.read(1)  # The client sends nothing more, so this returns when it leaves.
    finally:
        sending.cancel()


def _identify(sock: socket.socket) -> LiveCaller | None:
    uid = os.getuid()  # Elsewhere, the socket's mode admits only its owner.
    if sys.platform == "linux":
        packed = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        pid, uid, _ = _CREDENTIALS.unpack(packed)
        if uid not in (0, os.getuid()) or not _shares_pid_namespace(pid):
            return None
    try:
        return LiveCaller(pwd.getpwuid(uid).pw_name, {}, True)
    except KeyError:
        return LiveCaller(f"uid {uid}", {}, True)


def _shares_pid_namespace(pid: int) -> bool:
    """A process of a namespace below ours has more PIDs than we do. Any other has the PID 0."""

    def count_pids(process: object) -> int:
        lines = Path(f"/proc/{process}/status").read_bytes().split(b"\n")
        return sum(len(line.split()) for line in lines if line.startswith(b"NSpid:"))

    try:
        return count_pids(pid) == count_pids("self")
    except OSError:
        return False
