"""A client for the API of `live`: a gateway's, or that of a gate on this machine.

It imports little, because people wait for each command that uses it.
"""

import json
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPResponse
from pathlib import Path
from typing import Any

from gatekeeper.control_address import ControlAddress
from gatekeeper.state import LIVE_SOCKETS, short_path

_SECONDS = 30  # A stream is never silent for this long.


class LiveError(Exception):
    """A call failed. `status` is the API's, if it answered."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class LiveGate:
    """Threads may share it. Its methods raise LiveError."""

    def __init__(
        self,
        name: str,
        connect: Callable[[], HTTPConnection],
        headers: dict[str, str],
        prefix: str = "",
    ) -> None:
        self.name, self._connect, self._headers = name, connect, headers
        self._prefix = prefix

    def call(self, method: str, path: str, body: object = None) -> Any:
        with self._response(method, path, body) as response:
            return json.load(response)

    def stream(self, passive: bool = False) -> Iterator[dict[str, Any]]:
        """Yields the messages of /v1/events, until the gate stops."""
        with self._response("GET", "/v1/events" + "?passive=true" * passive) as response:
            yield from map(json.loads, response)

    @contextmanager
    def _response(self, method: str, path: str, body: object = None) -> Iterator[HTTPResponse]:
        headers = {**self._headers, "Content-Type": "application/json"}
        try:
            with closing(self._connect()) as connection:
                data = None if body is None else json.dumps(body)
                connection.request(method, self._prefix + path, data, headers)
                with connection.getresponse() as response:
                    if response.status not in (200, 201):
                        raise LiveError(str(json.load(response)["detail"]), response.status)
                    yield response
        except (OSError, HTTPException, ValueError, KeyError) as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise LiveError(f"no answer from the gate {self.name} ({cause})") from None


def find_gates(
    state: Path, control: str | None = None, ca_file: Path | None = None
) -> list[LiveGate]:
    """Returns the gateway at `control`, or else every gate that runs with this state folder."""
    if control:
        return [_gateway(control, ca_file)]
    found = []
    for path in sorted((state / LIVE_SOCKETS).glob("*.sock")):
        try:
            _connect_local(path).close()
        except ConnectionRefusedError:  # Its gate was killed.
            with suppress(OSError):
                path.unlink()
        except FileNotFoundError:
            pass
        except OSError as error:
            raise LiveError(f"cannot use {path}: {error.strerror}") from None
        else:
            found.append(LiveGate(path.stem, partial(_connect_local, path), {}))
    return found


def _connect_local(path: Path) -> HTTPConnection:
    connection = HTTPConnection("gatekeeper")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.settimeout(_SECONDS)
    try:
        with short_path(path) as address:
            connection.sock.connect(address)
    except OSError:
        connection.close()
        raise
    return connection


def _gateway(control: str, ca_file: Path | None) -> LiveGate:
    try:
        address = ControlAddress(control, os.environ.get("GATEKEEPER_CONTROL_TOKEN", ""), ca_file)
    except ValueError as error:
        raise LiveError(str(error)) from None
    connect = partial(address.connection, _SECONDS)
    return LiveGate(address.where, connect, address.headers, address.prefix)
