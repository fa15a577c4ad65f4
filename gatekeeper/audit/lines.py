"""Formats an event as one line of ASCII, whatever the sandbox put into it."""

import json
import time
from functools import lru_cache
from typing import Any

import msgspec

from gatekeeper.audit.event import Event
from gatekeeper.policy.targets import DEFAULT_PORT
from gatekeeper.reasons import Reason

# This is Linux's PIPE_BUF. A write of up to this size reaches a pipe whole, whoever else writes to
# it.
LINE_BYTES = 4096
CHAIN_BYTES = 288  # The chain adds at most this much to a line.
_EVENT_BYTES = LINE_BYTES - CHAIN_BYTES

_FIELD_WIDTHS = (1024, 256, 64, 16)
_COLOURS = {"allow": 32, "deny": 31, "would_deny": 33, "error": 35, "open": 36}
_PADDED = {verdict: verdict.ljust(5) for verdict in _COLOURS}
_COLOURED = {name: f"\x1b[{code}m{_PADDED[name]}\x1b[0m" for name, code in _COLOURS.items()}
_DEL = 0x7F  # This is the one ASCII control character that JSON leaves unescaped.

_encode = msgspec.json.Encoder().encode


def json_line(event: Event) -> bytes:
    try:
        line = _encode(event)
    except UnicodeEncodeError:
        return _sanitised_json(event)
    if len(line) < _EVENT_BYTES and line.isascii() and _DEL not in line:
        return line + b"\n"
    return _sanitised_json(event)


def _sanitised_json(event: Event) -> bytes:
    fields = msgspec.to_builtins(event)
    for width in (LINE_BYTES, *_FIELD_WIDTHS):
        # The time comes from the gate, and could not be parsed if it were cut.
        sanitised = _sanitise(fields, width) | {"time": fields["time"]}
        line = json.dumps(sanitised, separators=(",", ":"))
        if len(line) < _EVENT_BYTES:
            break
    return line.encode() + b"\n"


def _sanitise(fields: dict[str, Any], width: int) -> dict[str, Any]:
    def text(value: str, limit: int) -> str:
        # Strict JSON readers refuse a lone surrogate even when it is escaped.
        return _cut(value, limit).encode(errors="backslashreplace").decode()

    sanitised = dict(fields)
    for name, value in fields.items():
        if isinstance(value, str):
            untrusted = name in ("host", "method", "path", "detail", "user")
            sanitised[name] = text(value, width if untrusted else _FIELD_WIDTHS[0])
        elif name == "actions":
            sanitised[name] = [text(action, width) for action in value[: width // 8]]
            sanitised[name] += ["..."] * (len(value) > width // 8)
        elif isinstance(value, dict):
            sanitised[name] = {text(k, LINE_BYTES): text(v, width) for k, v in value.items()}
    return sanitised


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def _printable(text: str, width: int) -> str:
    if len(text) <= width and text.isascii() and text.isprintable() and "\\" not in text:
        return text
    return _cut(text[: width + 1].encode("unicode_escape").decode(), width)


@lru_cache(16)
def _clock(second: int, dated: bool) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S" if dated else "%H:%M:%S", time.localtime(second))


def terminal_line(event: Event, colour: bool = True, dated: bool = False) -> bytes:
    """Format it for people: `12:00:01 deny  GET https://example.com/x  403  host_not_allowed`."""
    is_open = not event.count and event.protocol != "log"
    verdict = (_COLOURED if colour else _PADDED)["open" if is_open else event.verdict]
    line = f"{_clock(int(event.time.timestamp()), dated)} {verdict} {destination(event)}"
    if event.protocol == "control":
        return f"{line}{_control(event)}\n".encode()
    if event.actions:
        line += f" {_printable(' '.join(event.actions), 120)}"
    if event.forwarded_to:
        line += f" -> {_printable(event.forwarded_to, 255)}"
    if event.status:
        line += f"  {event.status}"
    if event.reason != Reason.ALLOWED:
        line += f"  {_printable(event.reason, 64)}"
    if event.count > 1:
        line += f"  x{event.count}"
    if event.flagged:
        line += "  FLAGGED"
    if event.scrubbed:
        line += "  scrubbed"
    if event.secrets:
        line += _secrets(event)
    if event.sandbox != "local":
        line += f"  from {_printable(event.sandbox or event.client, 64)}"
    if event.detail:
        line += f"  ({_printable(event.detail, 240)})"
    return f"{line}\n".encode()


def _control(event: Event) -> str:
    parts = [
        event.reason,
        event.sandbox or event.policy_name,
        event.status and f"{event.method} {event.path} {event.status}",
        event.count > 1 and f"x{event.count}",
        " ".join(map("=".join, (event.changes or {}).items())),
        event.method and f"by {event.caller or 'a stranger'} at {event.client}",
        event.detail and f"({event.detail})",
    ]
    return "".join(
        f"  {_printable(part, 1024)}" for part in parts if part and isinstance(part, str)
    )


def _secrets(event: Event) -> str:
    sent = event.secrets_that_left
    unsent = [name for name in event.secrets if name not in sent]
    # Beside any other verdict, a reader would assume that nothing had left.
    sent_note = "" if event.verdict == "allow" else " sent"
    groups = ((sent, sent_note), (unsent, " not sent"))
    return "".join(
        f"  [{_printable(' '.join(names), 120)}{note}]" for names, note in groups if names
    )


def destination(event: Event) -> str:
    """Return what was asked for, in printable ASCII."""
    protocol = event.protocol
    if protocol == "control":
        return protocol
    # The texts are cut here too, so that the cache keeps no long one.
    place = _place(protocol, (event.method or "")[:21], (event.host or "-")[:256], event.port)
    if event.database:
        return f"{place}/{_printable(event.database, 63)} as {_printable(event.user or '', 63)}"
    return place + _printable(event.path, 120) if event.path and protocol in DEFAULT_PORT else place


@lru_cache(1024)
def _place(protocol: str, method: str, host: str, port: int | None) -> str:
    host = _printable(host, 255)
    method = _printable(method, 20) + " " if method else ""
    if protocol == "dns":
        return f"dns {method}{host}"
    if ":" in host:
        host = f"[{host}]"
    if port is not None and port != DEFAULT_PORT.get(protocol):
        host = f"{host}:{port}"
    return f"{method}{protocol}://{host}" if protocol in DEFAULT_PORT else f"{protocol} {host}"
