"""The gates that the page shows, and the calls that it may make to them."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from gatekeeper.live_client import LiveError, LiveGate

_NAME = r"[A-Za-z0-9][\w.-]*"
# The page holds less than the control token: it cannot create a sandbox, or read its credentials.
_CALLS = re.compile(
    rf"GET /v1/(approvals\?all=true|connections|sandboxes|policies|tokens)"
    rf"|POST /v1/(approvals/{_NAME}/(allow|deny)|rules|tokens/{_NAME})"
    rf"|DELETE /v1/(sandboxes/{_NAME}(\?uid={_NAME})?|tokens/{_NAME})",
    re.ASCII,
)


class Call(msgspec.Struct, forbid_unknown_fields=True):
    gate: str
    method: str
    path: str
    body: dict[str, Any] | None = None


class Gates:
    """Its methods raise LiveError."""

    def __init__(self, find: Callable[[], list[LiveGate]]) -> None:
        self.find = find

    def call(self, call: Call) -> Any:
        if not _CALLS.fullmatch(f"{call.method} {call.path}"):
            raise LiveError("the console makes no such call", 404)
        for gate in self.find():
            if gate.name == call.gate:
                return gate.call(call.method, call.path, call.body)
        raise LiveError("that gate has stopped", 404)
