"""Where a gateway's control API is, and the token for it."""

import ssl
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from urllib.parse import quote, urlsplit


class ControlAddress:
    def __init__(self, control: str, token: str, ca_file: Path | None) -> None:
        """Raises ValueError, with a text for the user."""
        control, token = control.strip(), token.strip()
        if not (token and token.isascii() and token.isprintable()):
            raise ValueError(
                "put the operator's token, or a scoped one, in GATEKEEPER_CONTROL_TOKEN"
            )
        try:
            url = urlsplit(control if "://" in control else f"http://{control}")
            if not url.hostname or url.port == 0 or url.scheme not in ("http", "https"):
                raise ValueError
            HTTPConnection(url.hostname.encode("idna").decode())
        except (ValueError, HTTPException):
            raise ValueError("name the control API as HOST:PORT, or by its URL") from None
        self.where = url.netloc.rpartition("@")[2]
        self.prefix = quote(url.path.rstrip("/"))
        self.headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        self._tls = None
        if ca_file and url.scheme != "https":
            raise ValueError("a CA for the control API needs an https:// URL")
        if url.scheme == "https":
            try:
                self._tls = ssl.create_default_context(cafile=ca_file)
            except OSError as error:
                raise ValueError(f"cannot use {ca_file}: {error.strerror}") from None

    def connection(self, timeout: float) -> HTTPConnection:
        if self._tls:
            return HTTPSConnection(self.where, timeout=timeout, context=self._tls)
        return HTTPConnection(self.where, timeout=timeout)
