"""What a connection has said about itself, and the rule that a request must agree with it."""

import re
from dataclasses import dataclass
from typing import Literal

from gatekeeper.audit.event import Protocol
from gatekeeper.exchange.caches import host_and_port
from gatekeeper.exchange.message import RequestHead
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.identity import SandboxIdentity
from gatekeeper.policy import BadName, format_authority
from gatekeeper.policy.targets import DEFAULT_PORT
from gatekeeper.reasons import Reason

Scheme = Literal["http", "https"]

_ABSOLUTE = re.compile(rb"(?i)(https?)://([^/?]+)(.*)").fullmatch
_MAX_AUTHORITY = 300


def authority(text: bytes, default_port: int | None) -> tuple[str, int]:
    try:
        if len(text) <= _MAX_AUTHORITY:
            return host_and_port(text, default_port)
    except (BadName, UnicodeDecodeError):
        pass
    raise Refusal(Reason.BAD_REQUEST, "it names no valid host and port")


@dataclass(slots=True)
class ClientInfo:
    address: str
    sandbox: SandboxIdentity | None = None
    protocol: Protocol = "http"
    # A tunnel has a port. It has a host too, unless it was opened to a bare address.
    host: str | None = None
    port: int | None = None
    _agreed: bytes | None = None  # This Host is already known to name them.

    def destination(self, request: RequestHead, named: bytes | None) -> tuple[Scheme, str, int]:
        """Returns where the request goes, and leaves it in origin form. `named` is its Host."""
        scheme: Scheme = "https" if self.protocol == "https" else "http"
        host, port, target = self.host, self.port, request.target
        if target[0] == 47:  # The target starts with a slash.
            if named == self._agreed and named and host and port:
                return scheme, host, port
        elif (target, request.method) != (b"*", b"OPTIONS"):
            url = _ABSOLUTE(target)
            if url is None:
                raise Refusal(Reason.BAD_REQUEST, "its target is neither a path nor an http(s) URL")
            asked: Scheme = "https" if len(url[1]) == 5 else "http"
            if port is not None and asked != scheme:
                raise Refusal(Reason.HOST_MISMATCH, f"an {asked} URL came over {scheme}")
            scheme = asked
            host, port = _agree(host, port, url[2], port or DEFAULT_PORT[scheme])
            request.target = url[3] if url[3].startswith(b"/") else _pathless(request, url[3])
        if port is None:
            raise Refusal(Reason.BAD_REQUEST, "this is a proxy; send CONNECT or a whole URL")
        if named is not None:
            host, port = _agree(host, port, named, port)
            if self.host is not None:
                self._agreed = named
        elif host is None:
            raise Refusal(Reason.BAD_REQUEST, "it needs exactly one Host")
        else:
            text = format_authority(host, port).removesuffix(f":{DEFAULT_PORT[scheme]}")
            request.fields = b"\r\nHost: " + text.encode() + request.fields
        return scheme, host, port


def _pathless(request: RequestHead, query: bytes) -> bytes:
    """Returns the target for a URL without a path (RFC 9112 sections 3.2.1 and 3.2.4)."""
    return b"*" if request.method == b"OPTIONS" and not query else b"/" + query


def _agree(host: str | None, port: int | None, text: bytes, default_port: int) -> tuple[str, int]:
    named = authority(text, default_port)
    if (host is not None and named[0] != host) or (port is not None and named[1] != port):
        raise Refusal(Reason.HOST_MISMATCH, f"the request names {format_authority(*named)}")
    return named
