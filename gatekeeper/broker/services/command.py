"""A source that runs a program and takes its output."""

import os
import selectors
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from gatekeeper.broker.fetched import FetchedSource, Inputs, Lease, field_of, json_object
from gatekeeper.broker.own_keys import OWN_VARIABLES
from gatekeeper.broker.sources import MAX_SECRET_BYTES, Unavailable
from gatekeeper.policy.sources import Command

_POLL_SECONDS = 0.05
# AWS, Kubernetes, gcloud, Azure and GitHub, in that order, name a credential's end with these.
_EXPIRY_KEYS = ("Expiration", "expirationTimestamp", "token_expiry", "expires_on", "expires_at")


class CommandOutput(FetchedSource[Command]):
    _program: str | None = None
    _process: subprocess.Popen[bytes] | None = None

    def check(self) -> None:
        self._find()

    def _find(self) -> str:
        """Find the program once, so that one that is put earlier on the path is never run."""
        name = self.spec.run[0]
        path = os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))
        self._program = self._program or shutil.which(name, path=path)
        if self._program is None:
            raise Unavailable(f"there is no program {name}, or it is not executable")
        return self._program

    def fetch(self, inputs: Inputs) -> Lease:
        spec, start = self.spec, time.time()
        try:
            process = self._process = subprocess.Popen(
                (self._find(), *spec.run[1:]),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,  # Its errors may show the value.
                cwd="/",  # Many tools read files in the working folder, where a sandbox may write.
                env={name: text for name, text in os.environ.items() if name not in OWN_VARIABLES},
                start_new_session=True,
            )
        except OSError as error:
            raise Unavailable(f"cannot run {spec.run[0]}: {error.strerror}") from None
        with process:
            try:
                output = self._read(process)
            finally:
                self._kill()
        if process.returncode:
            cause = f"{spec.run[0]} ended with status {process.returncode}"
            raise Unavailable(f"{cause}; run it by hand to see why")
        value = field_of(json_object(output, "its output"), spec.field) if spec.field else output
        end = min(_stated_ends(_beside(output, spec.field), start), default=float("inf"))
        if end <= time.time():
            raise Unavailable(f"{spec.run[0]} printed a value that has expired; log in again")
        return Lease(value, start, min(spec.refresh, end - start))

    def _read(self, process: subprocess.Popen[bytes]) -> bytes:
        """Read until it exits, because a daemon that it starts may keep the pipe open."""
        assert process.stdout is not None
        name, output = self.spec.run[0], b""
        deadline = time.monotonic() + self.spec.timeout
        with selectors.DefaultSelector() as selector:
            selector.register(process.stdout, selectors.EVENT_READ)
            while time.monotonic() < deadline:
                ended = process.poll() is not None
                if selector.select(0 if ended else _POLL_SECONDS):
                    if not (piece := os.read(process.stdout.fileno(), MAX_SECRET_BYTES)):
                        selector.unregister(process.stdout)
                    if len(output := output + piece) > MAX_SECRET_BYTES:
                        raise Unavailable(f"{name} printed more than {MAX_SECRET_BYTES} bytes")
                elif ended:
                    return output
        raise Unavailable(f"{name} did not end within {self.spec.timeout} s")

    def _kill(self) -> None:
        if self._process and self._process.poll() is None:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)

    async def close(self) -> None:
        self._kill()


def _beside(output: bytes, field: str) -> dict[str, Any]:
    """Returns the JSON object that holds the value, or an empty one."""
    try:
        found = json_object(output, "")
    except Unavailable:
        return {}
    if not field:
        login = found.get("Credentials")  # STS nests its login under this key.
        return login if isinstance(login, dict) else found
    for key in () if field in found else field.split(".")[:-1]:
        found = found[key]
    return found


def _stated_ends(document: dict[str, Any], start: float) -> Iterator[float]:
    """Programs write null, 0 or the year 1 for a value that does not end."""
    if type(life := document.get("expires_in")) in (int, float) and life:
        yield start + life
    for text in (str(document[key]) for key in _EXPIRY_KEYS if key in document):
        with suppress(ValueError, OverflowError):
            end = int(text) if text.isdigit() else datetime.fromisoformat(text).timestamp()
            if end > 0:
                yield end
