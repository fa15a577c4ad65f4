"""Refuses outbound bodies and WebSocket messages that hold a private key or a well-known token.

    gatekeeper serve --addon leak-guard

It stops accidents, such as a key file pasted into a prompt. Code that encodes the key gets past it.
"""

import asyncio
import logging
import re
from collections import Counter
from collections.abc import Iterator
from urllib.parse import unquote_to_bytes

from mitmproxy import http

from gatekeeper.limits import KIB, MIB
from gatekeeper.verify.tokens import find_tokens

_WINDOW = 128 * KIB
_OVERLAP = 4 * KIB
_GRPC = re.compile(r"(?i)application/grpc($|[+; ])").match
_GRPC_HEADER = 5
_LARGEST_GRPC_MESSAGE = 4 * MIB
_ALL_GRPC_MESSAGES = 64 * MIB
_MIN_CHARGE = 16 * KIB  # This covers the call's flow, which is kept with its bytes.


def _find(window: bytes, last: bool) -> str | None:
    for kind, match in find_tokens(window):
        # A match near the end may be half a placeholder. The next window has all of it.
        if last or len(window) - match.start() >= _OVERLAP // 2:
            return kind
    return None


def _scan(data: bytes, is_form: bool = False) -> Iterator[str | None]:
    """Searches one window at a time, since nothing else in the process runs during a search."""
    for start in range(0, len(data), _WINDOW):
        end = start + _WINDOW + _OVERLAP
        window, last = data[start:end], end >= len(data)
        yield _find(window, last)
        if is_form:
            yield _find(unquote_to_bytes(window.replace(b"+", b" ")), last)


async def _first(findings: Iterator[str | None]) -> str | None:
    for kind in findings:
        if kind:
            return kind
        await asyncio.sleep(0)  # This lets other requests' hooks run.
    return None


def _kill(flow: http.HTTPFlow, why: str) -> None:
    logging.warning("leak-guard: a message to %s %s", flow.request.host, why)
    flow.kill()  # type: ignore[no-untyped-call]


class _MemoryBudget:
    """Bounds the memory of incomplete messages, which the gate's own limits cannot see."""

    def __init__(self) -> None:
        self._charges: dict[http.HTTPFlow, int] = {}
        self._by_sandbox = Counter[str]()
        self._total = 0

    def hold(self, flow: http.HTTPFlow, size: int) -> bool:
        """Charges the call, if it fits. A sandbox may use half of what the others have left."""
        self._release(flow)
        if not size:
            return True
        size, sandbox = max(size, _MIN_CHARGE), flow.metadata["sandbox"]

        def fits() -> bool:
            return self._total + self._by_sandbox[sandbox] + 2 * size <= _ALL_GRPC_MESSAGES

        if not fits():
            for ended in [each for each in self._charges if not each.live]:
                self._release(ended)
            if not fits():
                return False
        self._charges[flow] = size
        self._by_sandbox[sandbox] += size
        self._total += size
        return True

    def _release(self, flow: http.HTTPFlow) -> None:
        if size := self._charges.pop(flow, 0):
            self._total -= size
            self._by_sandbox[sandbox := flow.metadata["sandbox"]] -= size
            if not self._by_sandbox[sandbox]:
                del self._by_sandbox[sandbox]


_budget = _MemoryBudget()


class _GrpcMessages:
    """Forwards each message once all of it has been searched."""

    def __init__(self, flow: http.HTTPFlow) -> None:
        self._flow = flow
        self._held = bytearray()

    def __call__(self, data: bytes) -> bytes:
        held, end = self._held, 0
        held += data
        while len(held) - end >= _GRPC_HEADER:
            size = int.from_bytes(held[end + 1 : end + _GRPC_HEADER])
            if held[end] or size > _LARGEST_GRPC_MESSAGE:
                return self._refuse("is compressed or too large to read")
            if end + _GRPC_HEADER + size > len(held):
                break
            end += _GRPC_HEADER + size
        if not data and held:
            return self._refuse("is cut short")
        whole = bytes(held[:end])
        del held[:end]
        if not _budget.hold(self._flow, len(held)):
            return self._refuse("would wait beside too many others")
        kind = next(filter(None, _scan(whole)), None)
        return self._refuse(f"holds {kind}") if kind else whole

    def _refuse(self, why: str) -> bytes:
        self._held.clear()
        _kill(self._flow, why)
        return b""


def requestheaders(flow: http.HTTPFlow) -> None:
    headers = flow.request.headers
    is_grpc = flow.request.is_http2 and _GRPC(headers.get("content-type", ""))
    # A streaming call may never end, so its messages are searched one by one.
    if is_grpc and "content-encoding" not in headers:
        flow.request.stream = _GrpcMessages(flow)


async def request(flow: http.HTTPFlow) -> None:
    body = flow.request.get_content(strict=False) or b""
    is_form = "x-www-form-urlencoded" in flow.request.headers.get("content-type", "").lower()
    if kind := await _first(_scan(body, is_form)):
        text = f"gatekeeper: addon_refused\nThis request's body holds {kind}, so it was not sent.\n"
        flow.response = http.Response.make(403, text, {"Content-Type": "text/plain"})


async def websocket_message(flow: http.HTTPFlow) -> None:
    assert flow.websocket is not None
    message = flow.websocket.messages[-1]
    if message.from_client and (kind := await _first(_scan(message.content))):
        _kill(flow, f"holds {kind}")
