"""Writes each exchange to a mitmproxy flow file and a HAR file, both of which mitmweb opens.

    gatekeeper serve --addon record --addon-option record_dir=./recordings

Flows never hold a brokered secret. Any other credential that can be recognised is redacted here.
"""

# mypy: allow-untyped-calls

import json
import logging
import os
import re
import time
import weakref
from pathlib import Path
from typing import Any, BinaryIO

from mitmproxy import addonmanager, ctx, exceptions, http, io
from mitmproxy.addons.savehar import SaveHar
from mitmproxy.websocket import WebSocketMessage

from gatekeeper.limits import MIB
from gatekeeper.policy.positions import CREDENTIAL_HEADERS, CREDENTIAL_KEYS
from gatekeeper.proxy.addons import Observer, codings
from gatekeeper.verify.tokens import find_tokens, is_placeholder

_REDACTED = b"REDACTED"
_HEADERS = CREDENTIAL_HEADERS | {b"cookie", b"set-cookie", b"sec-websocket-protocol"}
_KEYS = b"|".join(map(re.escape, CREDENTIAL_KEYS | {b"id_token", b"password", b"refresh_token"}))
_IN_FORM = re.compile(rb"(?i)((?:^|[?&#])(?:%b)=)([^&\s]+)" % _KEYS)
_IN_JSON = re.compile(rb'(?i)("(?!key")(?:%b)"\s*:\s*")((?:[^"\\]++|\\.?)++)' % _KEYS)
_MEMORY_BYTES = 64 * MIB  # All open exchanges together keep no more than this.
_MESSAGE_OVERHEAD = 256  # Without this, empty WebSocket messages would cost nothing.


def _redact_value(match: re.Match[bytes]) -> bytes:
    return match[0] if is_placeholder(match[2].decode("latin-1")) else match[1] + _REDACTED


def _redact(data: bytes) -> bytes:
    pieces, position = [], 0
    for start, end in sorted(match.span() for _, match in find_tokens(data)):
        if start >= position:
            pieces += [data[position:start], _REDACTED]
            if data.startswith(b"-----BEGIN", start):  # The match covers only the start of a key.
                footer = data.find(b"-----END", end)
                end = footer if footer >= 0 else len(data)
        position = max(position, end)
    data = b"".join([*pieces, data[position:]])
    return _IN_JSON.sub(_redact_value, _IN_FORM.sub(_redact_value, data))


def _redact_headers(headers: http.Headers) -> None:
    def shown(name: bytes, value: bytes) -> bytes:
        if name.lower() not in _HEADERS:
            return _redact(value)
        words = value.decode("latin-1").split()
        return value if 0 < len(words) < 3 and is_placeholder(words[-1]) else _REDACTED

    headers.fields = tuple((name, shown(name, value)) for name, value in headers.fields)


def _prepare(message: http.Message, streamed: bytes | None, limit: int) -> None:
    """Gives a copy of a message its decoded body, or none if that is too large or unreadable."""
    body = streamed if message.raw_content is None else message.raw_content
    coding = message.headers.get("content-encoding", "").lower()
    message.raw_content = body if body is not None and len(body) <= limit else None
    if message.raw_content and coding not in codings.PLAIN:
        try:
            if codings.decoded_size(message.raw_content, coding, limit) > limit:
                raise ValueError
            message.decode()
        except (codings.UndecodableBody, ValueError):
            message.raw_content = None
    if message.raw_content:
        message.raw_content = _redact(message.raw_content)
    for headers in filter(None, (message.headers, message.trailers)):
        _redact_headers(headers)


class _Capture:
    """What has streamed past in one exchange. A body that does not fit is left out whole."""

    in_memory = 0

    def __init__(self, limit: int) -> None:
        self.bodies: dict[str, bytearray] = {"request": bytearray(), "response": bytearray()}
        self.messages: list[WebSocketMessage] = []
        self.left_out = False
        self._limit = limit
        self._sizes = {"request": 0, "response": 0, "messages": 0}

    def _reserve(self, part: str, size: int) -> bool:
        if self._sizes[part] + size > self._limit or _Capture.in_memory + size > _MEMORY_BYTES:
            self.left_out = True
            return False
        self._sizes[part] += size
        _Capture.in_memory += size
        return True

    def add(self, side: str, data: bytes) -> None:
        if side in self.bodies and self._reserve(side, len(data)):
            self.bodies[side] += data
        else:
            self.bodies.pop(side, None)

    def add_message(self, message: WebSocketMessage) -> None:
        if self._reserve("messages", len(message.content) + _MESSAGE_OVERHEAD):
            self.messages.append(message)

    def body(self, side: str) -> bytes | None:
        return bytes(self.bodies[side]) if side in self.bodies else None

    def release(self) -> None:
        _Capture.in_memory -= sum(self._sizes.values())
        self._sizes = dict.fromkeys(self._sizes, 0)
        self.bodies, self.messages = {}, []


class _HarFile:
    """A HAR file that is whole after every entry, so that it opens while the gate still runs."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._separator = file, b""
        start, end = json.dumps(SaveHar().make_har([])).encode().rsplit(b"[]", 1)
        self._end = b"\n]" + end
        self._write(start + b"[")

    def add(self, flow: http.HTTPFlow) -> None:
        entry = json.dumps(SaveHar().flow_entry(flow, set())).encode()
        self._write(self._separator + b"\n" + entry)
        self._separator = b","

    def _write(self, data: bytes) -> None:
        self._file.write(data + self._end)
        self._file.seek(-len(self._end), os.SEEK_CUR)
        self._file.flush()


def _create(path: Path) -> BinaryIO:
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))


class Record:
    def __init__(self) -> None:
        self._captures: weakref.WeakKeyDictionary[Any, _Capture] = weakref.WeakKeyDictionary()
        self._full = False

    def load(self, loader: addonmanager.Loader) -> None:
        loader.add_option("record_dir", str, "", "The folder for recordings.")
        loader.add_option("record_body_mib", int, 4, "Larger bodies are left out.")
        loader.add_option("record_total_mib", int, 1024, "Recording stops at this size.")

    def running(self) -> None:
        """Opens the files before a sandbox starts, so that it cannot put links in their place."""
        if min(ctx.options.record_body_mib, ctx.options.record_total_mib) < 0:
            raise exceptions.OptionsError("record_body_mib and record_total_mib cannot be negative")
        folder = Path(ctx.options.record_dir or Path(ctx.options.confdir, "recordings"))
        stem = folder.expanduser() / f"{time.strftime('%Y%m%dT%H%M%S')}-{os.getpid()}"
        try:
            stem.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._files = _create(stem.with_suffix(".flows")), _create(stem.with_suffix(".har"))
        except OSError as error:
            raise exceptions.OptionsError(f"cannot write in {folder}: {error.strerror}") from None
        self._flows, self._har = io.FlowWriter(self._files[0]), _HarFile(self._files[1])
        logging.info("recording to %s.flows and .har", stem)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        capture = self._captures[flow] = _Capture(ctx.options.record_body_mib * MIB)
        weakref.finalize(flow, capture.release)  # An exchange may end without another hook.
        flow.request.stream = Observer(lambda data: capture.add("request", data))

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        assert flow.response is not None
        capture = self._captures[flow]
        flow.response.stream = Observer(lambda data: capture.add("response", data))

    def response(self, flow: http.HTTPFlow) -> None:
        if flow.response and flow.response.status_code != 101:
            self._save(flow)

    def error(self, flow: http.HTTPFlow) -> None:
        self._save(flow)

    def websocket_message(self, flow: http.HTTPFlow) -> None:
        assert flow.websocket is not None
        self._captures[flow].add_message(flow.websocket.messages[-1])

    def websocket_end(self, flow: http.HTTPFlow) -> None:
        self._save(flow)

    def _save(self, flow: http.HTTPFlow) -> None:
        if (capture := self._captures.pop(flow, None)) is None:
            return
        if sum(file.tell() for file in self._files) < ctx.options.record_total_mib * MIB:
            copy = _redacted_copy(flow, capture)
            self._flows.add(copy)
            self._files[0].flush()
            self._har.add(copy)
        elif not self._full:
            self._full = True
            logging.warning("recording has stopped, as it has reached record_total_mib")
        capture.release()


def _redacted_copy(flow: http.HTTPFlow, capture: _Capture) -> http.HTTPFlow:
    copy: http.HTTPFlow = flow.copy()
    copy._backup = None  # If an addon has called `backup`, this holds the flow unredacted.
    limit = ctx.options.record_body_mib * MIB
    copy.request.data.path = _redact(copy.request.data.path)
    for side, message in ("request", copy.request), ("response", copy.response):
        if message:
            _prepare(message, capture.body(side), limit)
            capture.left_out |= message.raw_content is None
    if copy.websocket:
        copy.websocket.messages = [
            WebSocketMessage(each.type, each.from_client, _redact(each.content), each.timestamp)
            for each in capture.messages
        ]
        if reason := copy.websocket.close_reason:
            copy.websocket.close_reason = _redact(reason.encode()).decode(errors="replace")
    if capture.left_out:
        copy.comment = "A body or message was left out, as it was too large or unreadable."
    return copy


addons = [Record()]
