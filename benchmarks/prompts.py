"""What an `llm:` rule costs for each MiB of a prompt. Run it as `python -m benchmarks.prompts`.

It exits with 1 if a prompt costs more than the target.
"""

import base64
import json
import random
import sys
import time
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

import gatekeeper
from gatekeeper.exchange.protocols.llm.prompt import read_prompt
from gatekeeper.limits import MIB

TARGET_MS_PER_MIB = 2
SIZES = (MIB // 2, 30_000_000)
URL = "https://docs.test/a.png"

type Items = list[dict[str, Any]]

_IMAGE = base64.b64encode(random.Random(0).randbytes(300_000)).decode()
_SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}


def _anthropic(call: str, said: str, output: str, image: str | None) -> Items:
    use = {"type": "tool_use", "id": call, "name": "tool1", "input": {"command": said[:60]}}
    content: Items = [{"type": "tool_result", "tool_use_id": call, "content": output}]
    if image:
        inline = {"type": "base64", "media_type": "image/png", "data": image}
        source = {"type": "url", "url": URL} if image == URL else inline
        content.append({"type": "image", "source": source})
    return [
        {"role": "assistant", "content": [{"type": "text", "text": said}, use]},
        {"role": "user", "content": content},
    ]


def _openai(call: str, said: str, output: str, image: str | None) -> Items:
    arguments = json.dumps({"command": said[:60]})
    items: Items = [
        {"role": "assistant", "content": [{"type": "output_text", "text": said}]},
        {"type": "function_call", "call_id": call, "name": "tool1", "arguments": arguments},
        {"type": "function_call_output", "call_id": call, "output": output},
    ]
    if image:
        url = URL if image == URL else f"data:image/png;base64,{image}"
        items.append({"role": "user", "content": [{"type": "input_image", "image_url": url}]})
    return items


def _gemini(call: str, said: str, output: str, image: str | None) -> Items:
    use = {"functionCall": {"id": call, "name": "tool1", "args": {"command": said[:60]}}}
    parts: Items = [{"functionResponse": {"id": call, "response": {"output": output}}}]
    if image:
        inline = {"inlineData": {"mimeType": "image/png", "data": image}}
        parts.append({"fileData": {"fileUri": URL}} if image == URL else inline)
    return [{"role": "model", "parts": [{"text": said}, use]}, {"role": "user", "parts": parts}]


_TURNS = {"anthropic": _anthropic, "openai": _openai, "gemini": _gemini}
_HISTORY = {"anthropic": "messages", "openai": "input", "gemini": "contents"}


def _tools(api: str) -> Items:
    tools = [{"name": f"tool{n}", "description": "It does a job. " * 40} for n in range(25)]
    if api == "gemini":
        return [{"functionDeclarations": [each | {"parameters": _SCHEMA} for each in tools]}]
    if api == "openai":
        return [each | {"type": "function", "parameters": _SCHEMA} for each in tools]
    return [each | {"input_schema": _SCHEMA} for each in tools]


def prompt(api: str, size: int, images: bool = False, url: bool = False) -> bytes:
    """An agent's history. Each turn has 200 characters, a tool call, and 2,000 of source code.

    With `images`, every tenth turn has one of 300 KB. With `url`, the last names one by URL.
    """
    code = "".join(file.read_text() for file in sorted(Path(gatekeeper.__path__[0]).rglob("*.py")))
    history: Items = []
    length = 0
    for n in count():
        start = n * 997 % (len(code) - 2200)
        image = _IMAGE if images and n % 10 == 0 else None
        texts = code[start : start + 200], code[start + 200 : start + 2200]
        turn = _TURNS[api](f"call_{n:024}", *texts, image)
        if (length := length + len(json.dumps(turn))) > size:
            break
        history += turn
    history += _TURNS[api]("last", "", "", URL) if url else []
    whole = {"model": "m", _HISTORY[api]: history, "tools": _tools(api)}
    return json.dumps(whole, ensure_ascii=False, separators=(",", ":")).encode()


def _times(job: Callable[[], None]) -> Iterator[float]:
    for _ in range(7):
        start = time.thread_time()
        job()
        yield time.thread_time() - start


def ms_per_mib(api: str, size: int, images: bool, url: bool) -> float:
    body = prompt(api, size, images, url)

    def read() -> None:
        assert read_prompt(api, body, frozenset()) == ((f"get:{URL}",) if url else ())

    return min(_times(read)) * 1000 / (len(body) / MIB)


def main() -> int:
    print("| Prompt | MB |", " | ".join(_TURNS), "|\n|---|--:|" + "--:|" * len(_TURNS))
    worst = 0.0
    for title, images, url in (
        ("Many messages", False, False),
        ("With inline images", True, False),
        ("Many messages, then a URL", False, True),
    ):
        for size in SIZES:
            costs = [ms_per_mib(api, size, images, url) for api in _TURNS]
            print(f"| {title} | {size / 1e6:.2g} |", " | ".join(f"{c:.1f}" for c in costs), "|")
            worst = max(worst, *costs)
    return int(worst > TARGET_MS_PER_MIB)


if __name__ == "__main__":
    sys.exit(main())
