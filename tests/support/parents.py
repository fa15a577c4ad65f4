"""A parent proxy that wants a password. Whatever host it is asked for, it dials only loopback."""

import base64
import socket
import threading
from contextlib import closing, suppress
from urllib.parse import quote

from tests.support.wire import Wire

USER, PASSWORD = "corp", "made-up:p@ss/9Hq2Lw"


def copy(source, sink):
    with suppress(OSError):
        for data in iter(source.recv, b""):
            sink.send(data)
        sink.half_close()


class Parent:
    def __init__(self, origins, scheme):
        self.scheme = scheme
        self.targets = []  # "host:port", of clients that logged in
        self.refusing = False
        self.server = origins.tcp({"http": self._http, "socks5": self._socks5}[scheme])

    def url(self, password=PASSWORD):
        return f"{self.scheme}://{USER}:{quote(password, safe='')}@127.0.0.1:{self.server.port}"

    def _http(self, wire):
        request = wire.read_head()
        login = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        if request["proxy-authorization"] != f"Basic {login}":
            wire.send("HTTP/1.1 407 Who\r\nProxy-Authenticate: Basic\r\nContent-Length: 0\r\n\r\n")
            return
        assert request.method == "CONNECT", request
        self._relay(wire, request.target, "HTTP/1.1 200 OK\r\n\r\n", "HTTP/1.1 403 No\r\n\r\n")

    def _socks5(self, wire):
        def counted():
            return wire.read(wire.read(1)[0])

        assert wire.read(1) == b"\x05" and 2 in counted()
        wire.send(b"\x05\x02").read(1)
        if (counted().decode(), counted().decode()) != (USER, PASSWORD):
            wire.send(b"\x01\x01")
            return
        by_name = wire.send(b"\x01\x00").read(4)[3] == 3
        host = counted().decode() if by_name else socket.inet_ntoa(wire.read(4))
        target = f"{host}:{int.from_bytes(wire.read(2))}"
        self._relay(wire, target, b"\x05\x00\x00\x01" + bytes(6), b"\x05\x02\x00\x01" + bytes(6))

    def _relay(self, wire, target, granted, refused):
        self.targets.append(target)
        if self.refusing:
            wire.send(refused)
            return
        port = int(target.rpartition(":")[2])
        with closing(Wire(socket.create_connection(("127.0.0.1", port)))) as far:
            wire.send(granted)
            back = threading.Thread(target=copy, args=(far, wire), daemon=True)
            back.start()
            copy(wire, far)
            back.join()
