"""Serves the page, and passes on its calls.

Whoever can call this can widen a sandbox, so these keep others out:

- It listens on an address of its own, which no gate dials and on which no sandbox's port is
  published. So no sandbox reaches it, or has ever served a page or a service worker at its origin.
- Each call carries a token in a header. A cookie would also go to other ports, and with requests
  from other sites.
- `Host` must be an address or localhost, which defeats DNS rebinding, and `Origin` must match it.
- The page cannot be framed, and its security policy lets no text become markup or script.
"""

import hmac
import json
import re
import secrets
from contextlib import closing, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from socketserver import ThreadingTCPServer

import msgspec

from gatekeeper.limits import KIB
from gatekeeper.live_client import LiveError
from gatekeeper.policy.reserved import CONSOLE_ADDRESS
from gatekeeper.webconsole.gates import Call, Gates
from gatekeeper.webconsole.history import GatewayHistory
from gatekeeper.webconsole.stream import PageStream

_CALL_BYTES = 64 * KIB
# The other two are the near end of a tunnel, such as ssh's.
_HOSTS = re.compile(rf"({re.escape(CONSOLE_ADDRESS)}|127\.0\.0\.1|localhost)(:[0-9]+)?")
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
        " require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class ConsoleServer(ThreadingTCPServer):
    """Raises OSError if it cannot listen."""

    daemon_threads = allow_reuse_address = True
    request_queue_size = 64

    def __init__(self, port: int, gates: Gates, history: GatewayHistory | None = None) -> None:
        super().__init__((CONSOLE_ADDRESS, port), _Handler)
        self.gates, self.history = gates, history
        self.token = secrets.token_urlsafe(32)
        page = [*(files(__package__) / "page").iterdir(), files("gatekeeper.report") / "page.css"]
        self.files = {
            f"/{file.name}".removesuffix("index.html"): (kind, file.read_bytes())
            for file in page
            if (kind := _TYPES.get(file.name.rpartition(".")[2]))
        }

    @property
    def link(self) -> str:
        """A browser sends a fragment to no server, and puts it into no Referer."""
        return f"http://{CONSOLE_ADDRESS}:{self.server_address[1]}/#{self.token}"


class _Handler(BaseHTTPRequestHandler):
    server: ConsoleServer
    timeout = 30  # A page that stalls for longer is cut off, and connects again when it wakes.
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(OSError):  # The browser has left.
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_GET(self) -> None:
        try:
            self._route()
        except LiveError as error:
            # To the page, 401 means that its own token is wrong, and not the gateway's.
            status = HTTPStatus.BAD_GATEWAY if error.status in (None, 401) else error.status
            self._reply_json(status or HTTPStatus.BAD_GATEWAY, {"detail": str(error)})

    do_POST = do_GET

    def _route(self) -> None:
        host = self.headers.get("Host", "")
        if not _HOSTS.fullmatch(host):
            raise LiveError("use the link that `gatekeeper console` printed", 403)
        if self.command == "GET" and self.path in self.server.files:
            self._reply(HTTPStatus.OK, *self.server.files[self.path])
        elif self.headers.get("Origin", f"http://{host}") != f"http://{host}":
            raise LiveError("only the console's own page may call it", 403)
        elif not self._has_token():
            self._reply_json(HTTPStatus.UNAUTHORIZED, {"detail": "the token is missing or wrong"})
        elif (self.command, self.path) == ("GET", "/stream"):
            self._stream()
        elif (self.command, self.path) == ("POST", "/call"):
            self._reply_json(HTTPStatus.OK, self.server.gates.call(self._read_call()))
        else:
            raise LiveError("there is no such page", 404)

    def _has_token(self) -> bool:
        given = self.headers.get("Authorization", "").encode()
        return hmac.compare_digest(given, f"Bearer {self.server.token}".encode())

    def _read_call(self) -> Call:
        try:
            size = int(self.headers.get("Content-Length", 0))
            if not 0 <= size <= _CALL_BYTES:
                raise LiveError(f"a call has at most {_CALL_BYTES} bytes", 413)
            return msgspec.json.decode(self.rfile.read(size), type=Call)
        except ValueError as error:
            raise LiveError(str(error), 422) from None

    def _stream(self) -> None:
        self._send_head(HTTPStatus.OK, "application/x-ndjson")
        with closing(PageStream(self.server.gates, self.server.history).messages()) as messages:
            for message in messages:
                self.wfile.write(json.dumps(message).encode() + b"\n")

    def _reply_json(self, status: int, value: object) -> None:
        self._reply(status, "application/json", json.dumps(value).encode())

    def _reply(self, status: int, content_type: str, body: bytes) -> None:
        self._send_head(status, content_type, {"Content-Length": str(len(body))})
        self.wfile.write(body)

    def _send_head(
        self, status: int, content_type: str, more: dict[str, str] | None = None
    ) -> None:
        self.send_response_only(status)
        self.send_header("Content-Type", f"{content_type}; charset=utf-8")
        for name, value in (_HEADERS | (more or {})).items():
            self.send_header(name, value)
        self.end_headers()
