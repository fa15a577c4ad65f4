"""Words a refusal in the form of each API's own errors, which its SDKs show to their users."""

import json
from typing import Any

from gatekeeper.exchange.refusal import Refusal


def _error(api: str, refusal: Refusal) -> dict[str, Any]:
    message = refusal.text
    if api == "gemini":
        return {"error": {"code": 403, "message": message, "status": "PERMISSION_DENIED"}}
    error = {"type": "permission_error", "message": message}
    if api == "openai":
        error["code"] = refusal.reason
    return {"type": "error", "error": error}


def explain(api: str, refusal: Refusal) -> None:
    refusal.reply(403, "application/json", json.dumps(_error(api, refusal)).encode())


def closing_frames(api: str, refusal: Refusal) -> bytes:
    """The same on a WebSocket. Gemini's clients show only the reason in the close frame."""
    # It is slow to import, and the commands that judge a request without a gate never need it.
    from wsproto.frame_protocol import CloseReason, FrameProtocol

    writer = FrameProtocol(client=False, extensions=[])
    event = json.dumps({**_error(api, refusal), "status": 403})
    frames = b"" if api == "gemini" else bytes(writer.send_data(event))
    return frames + writer.close(CloseReason.POLICY_VIOLATION, f"gatekeeper: {refusal.message}")
