"""Mock model APIs, written from the types of the providers' SDKs.

    models.script = [Call("Bash", {"command": "ls"}), "Done"]

A prompt that offers the next step's tool gets that call. Any other prompt gets the script's last
text, so an agent's side requests, such as for a title, do not use up a step.
"""

import gzip
import json
from typing import NamedTuple

import zstandard
from wsproto.connection import ConnectionType
from wsproto.utilities import generate_accept_token

from tests.support.websocket import WebSocket
from tests.support.wire import Reply, head

HOSTS = ("api.anthropic.com", "api.openai.com", "generativelanguage.googleapis.com")
_DECODERS = {
    None: bytes,
    "gzip": gzip.decompress,
    "zstd": lambda body: zstandard.ZstdDecompressor().decompressobj().decompress(body),
}


class Call(NamedTuple):
    tool: str
    arguments: dict


class Prompt(NamedTuple):
    path: str
    text: bytes  # decompressed
    websocket: bool = False


def _json(value):
    return Reply(json.dumps(value).encode(), {"Content-Type": "application/json"})


def _stream(events):
    lines = (
        (f"event: {each['type']}\n" if "type" in each else "") + f"data: {json.dumps(each)}\n\n"
        for each in events
    )
    return Reply("".join(lines).encode(), {"Content-Type": "text/event-stream"})


class Models:
    """One origin for all three APIs. `prompts` holds each body and WebSocket message."""

    def __init__(self, origins):
        self.origin = origins.https(script=self._serve)
        self.script = ["Done"]
        self.prompts = []
        self.websockets = True  # False makes a client fall back on HTTP.

    def saw(self, text):
        return any(text.encode() in prompt.text for prompt in self.prompts)

    def _step(self, prompt):
        step = self.script[0]
        if isinstance(step, Call) and f'"{step.tool}"' in json.dumps(prompt):
            return self.script.pop(0)
        return self.script[-1]

    def _serve(self, wire):
        while (request := wire.read_request()).complete:
            path = request.target.partition("?")[0].replace("/backend-api/codex", "/v1")
            if request["upgrade"] and self.websockets:
                self._session(wire, request, path)
                return
            text = _DECODERS[request["content-encoding"]](request.body)
            self.prompts.append(Prompt(path, text))
            is_json = text and "json" in (request["content-type"] or "")
            reply = self._answer(path, json.loads(text) if is_json else {})
            wire.send_reply(Reply(b"", status=426) if request["upgrade"] else reply)

    def _answer(self, path, prompt):
        if path == "/v1/messages":
            return self._anthropic(prompt)
        if path == "/v1/responses":
            events = self._openai(prompt)
            return _stream(events) if prompt.get("stream") else _json(events[-1]["response"])
        if path == "/backend-api/wham/accounts/check":
            routing = ("workspace_backend_origin", "account_routing_override")
            account = {"id": "workspace-1", **dict.fromkeys(routing, "NO_CONSTRAINT")}
            return _json({"accounts": [account]})
        if path.endswith(("generateContent", "GenerateContent")):
            answer = self._gemini(prompt)
            return _stream([answer]) if "stream" in path else _json(answer)
        return _json({"id": "made", "data": [], "models": [], "input_tokens": 1, "totalTokens": 1})

    def _session(self, wire, request, path):
        accept = generate_accept_token(request["sec-websocket-key"].encode()).decode()
        headers = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Accept": accept}
        wire.send(head("HTTP/1.1 101 Switching Protocols", headers))
        peer = WebSocket(wire, ConnectionType.SERVER)
        while isinstance(text := peer.receive(), str):
            self.prompts.append(Prompt(path, text.encode(), websocket=True))
            prompt = json.loads(text)
            if "setup" in prompt:
                events = [{"setupComplete": {}}]
            elif "/ws/" in path:
                turn = self._gemini(prompt)["candidates"][0]["content"]
                events = [{"serverContent": {"modelTurn": turn, "turnComplete": True}}]
            else:
                events = self._openai(prompt)
            for event in events:
                peer.send(json.dumps(event))
        if text is not None:
            peer.send(text.response())

    def _anthropic(self, prompt):
        step = self._step(prompt.get("tools"))
        if isinstance(step, Call):
            block = {"type": "tool_use", "id": f"toolu_{len(self.prompts)}", "name": step.tool}
            start, whole = block | {"input": {}}, block | {"input": step.arguments}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(step.arguments)}
        else:
            start, whole = {"type": "text", "text": ""}, {"type": "text", "text": step}
            delta = {"type": "text_delta", "text": step}
        usage = {"input_tokens": 1, "output_tokens": 1}
        stop = {"stop_reason": "tool_use" if isinstance(step, Call) else "end_turn"}
        message = {"id": f"msg_{len(self.prompts)}", "type": "message", "role": "assistant"}
        message |= {"model": prompt["model"], "usage": usage}
        if not prompt.get("stream"):
            return _json(message | stop | {"content": [whole]})
        return _stream(
            [
                {"type": "message_start", "message": message | {"content": []}},
                {"type": "content_block_start", "index": 0, "content_block": start},
                {"type": "content_block_delta", "index": 0, "delta": delta},
                {"type": "content_block_stop", "index": 0},
                {"type": "message_delta", "delta": stop, "usage": usage},
                {"type": "message_stop"},
            ]
        )

    def _openai(self, prompt):
        name = f"resp_{len(self.prompts)}"
        # Codex warms its WebSocket up with a request that generates nothing.
        step = None if prompt.get("generate") is False else self._step(prompt)
        if isinstance(step, Call):
            item = {"type": "function_call", "call_id": name, "name": step.tool}
            item["arguments"] = json.dumps(step.arguments)
        else:
            content = [{"type": "output_text", "text": step, "annotations": []}]
            item = {"type": "message", "id": f"msg_{name}", "role": "assistant", "content": content}
        output = [item] if step else []
        usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
        response = {"id": name, "status": "completed", "output": output, "usage": usage}
        return [
            {"type": "response.created", "response": {"id": name}},
            *({"type": "response.output_item.done", "item": each} for each in output),
            {"type": "response.completed", "response": response},
        ]

    def _gemini(self, prompt):
        step = self._step(prompt.get("tools"))
        if isinstance(step, Call):
            part = {"functionCall": {"name": step.tool, "args": step.arguments}}
        else:
            part = {"text": step}
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        return {"candidates": [candidate], "usageMetadata": {"totalTokenCount": 2}}
