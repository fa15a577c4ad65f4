"""The Model Context Protocol over HTTP: the tools and methods that a request calls."""

import json
from base64 import b64encode
from functools import partial
from typing import Any

from gatekeeper.exchange.credentials import pairs, plain_key
from gatekeeper.exchange.message import line_finder, split
from gatekeeper.exchange.protocols.strict import (
    MAX_NAME,
    Found,
    Head,
    Unreadable,
    load_json,
    messages,
    text_at,
)
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.policy.actions import MCP_HANDSHAKE, implied

# These methods open a session, list what a server offers, or follow an allowed call.
_HANDSHAKE = frozenset(
    "initialize server/discover ping logging/setLevel subscriptions/listen tools/list "
    "prompts/list resources/list resources/templates/list tasks/get tasks/result tasks/cancel "
    "tasks/update notifications/initialized notifications/cancelled notifications/progress "
    "notifications/roots/list_changed notifications/tasks/status".split()
)
_KEYS = frozenset({"jsonrpc", "id", "method", "params", "result", "error"})
# Some servers prefer the URL to the body. The last two belong to the other protocols.
_NOT_IN_URL = frozenset(b"jsonrpc method params name _json query service".split())
_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_REFUSED = 403  # MCP forbids codes of our own in the range that JSON-RPC leaves to servers.

_find_routing = line_finder([b"mcp-method", b"mcp-name"])


def read_head(head: Head) -> Found | None:
    """Returns the request's actions, or None when only its body can tell."""
    if any(plain_key(key) in _NOT_IN_URL for key, _, _ in pairs(head.query)):
        raise Unreadable("its URL has a part of a message")
    if head.method == "POST":
        head.require_json()
        return None
    head.require_no_body()
    if implied(head.method, head.path) != (MCP_HANDSHAKE,):
        raise Unreadable("it is not a request of MCP")
    _check_routing(head, {})
    return Found((MCP_HANDSHAKE,))  # It opens the server's stream, or ends a session.


def read_body(head: Head, body: bytes) -> Found:
    document = load_json(body, "params")
    batch = messages(document)
    actions = tuple(dict.fromkeys(map(_action, batch)))
    for message in batch:
        _check_routing(head, message)
    ids = [message.get("id") for message in batch if "method" in message]
    calls = [each for each in ids if isinstance(each, str | int) and len(str(each)) <= MAX_NAME]
    return Found(actions, partial(_explain, head, calls, isinstance(document, list)))


def _action(message: dict[str, Any]) -> str:
    if message.get("jsonrpc") != "2.0" or message.keys() - _KEYS:
        raise Unreadable("it is not JSON-RPC 2.0")
    if "method" not in message and "params" not in message:
        return MCP_HANDSHAKE  # It answers the server.
    method = text_at(message, "method")
    if method == "tools/call":
        return "tool:" + text_at(message.get("params"), "name")
    return MCP_HANDSHAKE if method in _HANDSHAKE else f"method:{method}"


def _check_routing(head: Head, message: dict[str, Any]) -> None:
    """Checks that Mcp-Method and Mcp-Name agree with the body, since a gateway may go by them
    alone."""
    method = message.get("method", "")
    for header, value in map(split, _find_routing(head.fields)):
        if header.lower().endswith(b"method"):
            agrees = value == method.encode()
        elif header.lower().endswith(b"name") and method in _NAMED_BY:
            params = message.get("params")
            agrees = isinstance(params, dict) and _names(value, params.get(_NAMED_BY[method]))
        else:
            continue
        if not agrees:
            raise Unreadable("its Mcp-Method or Mcp-Name disagrees with its body")


def _names(header: bytes, name: object) -> bool:
    if not isinstance(name, str) or len(name) > len(header):
        return False
    plain = name.encode(errors="surrogatepass")
    encoded = header.startswith(b"=?base64?") and header.endswith(b"?=")
    return header == (b"=?base64?%b?=" % b64encode(plain) if encoded else plain)


def _explain(head: Head, calls: list[str | int], is_batch: bool, refusal: Refusal) -> None:
    """Answers each call with an error, since after an HTTP error some clients give up the
    session."""
    error = {"code": _REFUSED, "message": refusal.text}
    if answers := [{"jsonrpc": "2.0", "id": call, "error": error} for call in calls]:
        # A client of the older HTTP+SSE transport reads only the status, and would wait for ever.
        status = 200 if head.accepts("text/event-stream") else 403
        text = json.dumps(answers if is_batch else answers[0])
        refusal.reply(status, "application/json", text.encode())
