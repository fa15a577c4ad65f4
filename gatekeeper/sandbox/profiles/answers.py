"""Answers that are slow to get, kept in the state folder so that a later start need not ask."""

import json
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from gatekeeper.state import replace_file


class RememberedAnswers:
    def __init__(self, state: Path) -> None:
        self._folder = state / "answers"

    def get(self, question: str) -> list[str] | None:
        with suppress(OSError, ValueError, KeyError):
            stored = json.loads(self._file(question).read_bytes())
            if stored["until"] is None or time.time() < stored["until"]:
                return list(stored["answer"])
        return None

    def put(self, question: str, answer: list[str], seconds: float | None = None) -> None:
        until = seconds and time.time() + seconds
        text = json.dumps({"question": question, "answer": answer, "until": until})
        with suppress(OSError):  # It is then asked again.
            self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.mkdir(exist_ok=True)
            replace_file(self._file(question), text.encode())

    def _file(self, question: str) -> Path:
        return self._folder / sha256(ascii(question).encode()).hexdigest()[:32]
