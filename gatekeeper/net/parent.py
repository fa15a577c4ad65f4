"""Asks a parent proxy, HTTP or SOCKS5, for a tunnel."""

import asyncio
import re
import socket
from base64 import b64encode
from dataclasses import dataclass, field
from functools import partial
from typing import Self
from urllib.parse import unquote_to_bytes, urlsplit

from gatekeeper.net import socks
from gatekeeper.policy import format_authority, normalise_host

_DEFAULT_PORTS = {"http": 80, "socks5": 1080}
_MAX_REPLY = 16 * 1024


class ParentError(Exception):
    """The parent gave no tunnel. The text never quotes the parent."""


async def _read(sock: socket.socket, count: int) -> bytes:
    # It reads no more than is asked for, since what follows a reply belongs to the tunnel.
    data = b""
    while len(data) < count:
        piece = await asyncio.get_running_loop().sock_recv(sock, count - len(data))
        if not piece:
            raise ParentError("it closed the connection")
        data += piece
    return data


@dataclass(frozen=True)
class Parent:
    scheme: str
    host: str
    port: int
    login: tuple[bytes, bytes] | None = field(repr=False)
    resolves: bool

    @classmethod
    def parse(cls, url: str, resolves: bool) -> Self:
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            port = _DEFAULT_PORTS[parts.scheme] if parts.port is None else parts.port
            host = normalise_host(parts.hostname or "")
            usable = parts.scheme in _DEFAULT_PORTS and parts.path in ("", "/") and port > 0
        except (ValueError, KeyError):
            usable = False
        if not usable:
            # The URL is not quoted, since it may hold a password.
            raise ValueError("write http://[USER:PASSWORD@]HOST:PORT, or the same with socks5://")
        login = None
        if parts.username is not None:
            login = (unquote_to_bytes(parts.username), unquote_to_bytes(parts.password or ""))
            if parts.scheme == "socks5" and max(map(len, login)) > 255:
                raise ValueError("SOCKS5 takes a user and a password of 255 bytes at most")
        return cls(parts.scheme, host, port, login, resolves)

    async def tunnel(self, sock: socket.socket, host: str, port: int) -> None:
        await (self._connect if self.scheme == "http" else self._socks)(sock, host, port)

    async def _connect(self, sock: socket.socket, host: str, port: int) -> None:
        target = format_authority(host, port).encode()
        head = b"CONNECT %s HTTP/1.1\r\nHost: %s\r\n" % (target, target)
        if self.login:
            head += b"Proxy-Authorization: Basic %s\r\n" % b64encode(b":".join(self.login))
        await asyncio.get_running_loop().sock_sendall(sock, head + b"\r\n")
        room, status = _MAX_REPLY, 100
        while 100 <= status < 200:  # Interim responses may come first (RFC 9110 section 15.2).
            reply = b""
            while not reply.endswith(b"\r\n\r\n") and (room := room - 1):
                reply += await _read(sock, 1)
            line = re.match(rb"HTTP/1\.[01] (\d{3})\b", reply)
            if line is None or not room:
                raise ParentError("its answer was not HTTP")
            status = int(line[1])
        if not 200 <= status < 300:
            raise ParentError(f"it answered {status}")

    async def _socks(self, sock: socket.socket, host: str, port: int) -> None:
        send = partial(asyncio.get_running_loop().sock_sendall, sock)
        read = partial(_read, sock)
        methods = [socks.NO_LOGIN, socks.PASSWORD] if self.login else [socks.NO_LOGIN]
        await send(bytes([socks.VERSION]) + socks.counted(bytes(methods)))
        version, method = await read(2)
        if version != socks.VERSION or method not in methods:
            raise ParentError("it accepts none of our ways to log in")
        if self.login and method == socks.PASSWORD:
            await send(bytes([socks.LOGIN_VERSION]) + b"".join(map(socks.counted, self.login)))
            if (await read(2))[1] != socks.SUCCEEDED:
                raise ParentError("it refused our login")
        await send(socks.message(socks.CONNECT, host, port))
        try:
            code, _, _ = await socks.read_message(read)
        except ValueError:
            raise ParentError("its answer was not SOCKS5") from None
        if code != socks.SUCCEEDED:
            raise ParentError(f"it answered with code {code}")
