"""`gatekeeper watch`: events as they happen, with one key to answer a request."""

import os
import sys
import termios
import threading
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import typer

from gatekeeper.cli.live_options import LiveOptions, as_text, describe_entry, describe_gate, fail
from gatekeeper.cli.options import grouped
from gatekeeper.live_client import LiveError, LiveGate, find_gates
from gatekeeper.operator_output import say
from gatekeeper.state import state_dir

app = typer.Typer()

_ANSWERS = {
    "a": ("allow", "request"),
    "p": ("allow", "path"),
    "h": ("allow", "host"),
    "d": ("deny", "request"),
    "x": ("deny", "host"),
}
_KEYS = "[a]llow once, this [p]ath or [h]ost; [d]eny, with a [r]eason, [x] the host; [s]kip; [q]uit"
# A key is ignored this long after a request has gone, for it was meant for that and not the next.
_SETTLE_SECONDS = 0.5
_HELD_LINES = 200
_LOOK_SECONDS = 0.5

type Entry = dict[str, Any]
# An item is a gate's message, or its end, or a key from the terminal, or all the live gates.
type Inbox = SimpleQueue[tuple[LiveGate, dict[str, Any] | None] | tuple[None, str | list[LiveGate]]]


@app.command()
@grouped
def watch(*, live: LiveOptions) -> None:
    """Show events as they happen, and answer requests with one key."""
    screen, inbox = _Screen(), SimpleQueue[Any]()
    state = None if live.gateway or live.pid else state_dir(live.state_dir)
    stays = state is not None and os.isatty(0)  # A person can quit, so it waits for the next run.

    def follow(gate: LiveGate) -> None:
        screen.names[gate] = describe_gate(gate)
        screen.ready.release()
        threading.Thread(target=_follow, args=(gate, inbox, screen), daemon=True).start()

    with suppress(KeyboardInterrupt), _single_keys():
        try:
            for gate in live.gates():
                follow(gate)
        except LiveError as error:
            fail(error)
        threading.Thread(target=_read_keys, args=(inbox,), daemon=True).start()
        if state:
            threading.Thread(target=_look_for_gates, args=(state, inbox), daemon=True).start()
        while screen.names or stays:
            source, item = inbox.get()
            if isinstance(item, list):
                for gate in item:
                    if gate.name not in (known.name for known in screen.names):
                        with suppress(LiveError):
                            follow(gate)
            elif source:
                screen.on_message(source, item)
            elif not screen.on_key(item):
                break
            sys.stdout.flush()


@contextmanager
def _single_keys() -> Iterator[None]:
    if not os.isatty(0):
        yield
        return
    before = tty.setcbreak(0)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, before)


def _read_keys(inbox: Inbox) -> None:
    with suppress(OSError):
        while typed := os.read(0, 1024):
            inbox.put((None, typed.decode(errors="replace")))


def _look_for_gates(state: Path, inbox: Inbox) -> None:
    while True:
        time.sleep(_LOOK_SECONDS)
        with suppress(LiveError):
            inbox.put((None, find_gates(state)))


def _follow(gate: LiveGate, inbox: Inbox, screen: "_Screen") -> None:
    with suppress(LiveError):
        for message in gate.stream():
            screen.ready.acquire()  # If the terminal is slow, the gate sums what is not read.
            inbox.put((gate, message))
    inbox.put((gate, None))


class _Screen:
    """While a request is shown, events are held back, so that they cannot scroll it away."""

    def __init__(self) -> None:
        self.names: dict[LiveGate, str] = {}
        self.ready = threading.Semaphore(0)  # It counts the messages that may be under way.
        self._pending: dict[LiveGate, list[Entry]] = {}
        self._passed: set[tuple[str, bool]] = set()
        self._shown: tuple[LiveGate, Entry] | None = None
        self._keys_from = 0.0
        self._reason: str | None = None  # It is set while a reason is being typed.
        self._held: list[str] = []
        self._not_shown = 0
        self._may_answer = os.isatty(0)

    def on_message(self, gate: LiveGate, message: dict[str, Any] | None) -> None:
        if message is None:
            say(f"{self.names.pop(gate)} has stopped")
            message = {"approvals": []}
        elif gate not in self._pending:
            say(f"watching {self.names[gate]}")
        self.ready.release()
        self._pending[gate] = message.get("approvals", self._pending.get(gate, []))
        lines = _lines(message)
        room = _HELD_LINES - len(self._held) if self._shown else len(lines)
        self._held += lines[:room]
        self._not_shown += len(lines[room:])
        ids = {entry["id"] for own in self._pending.values() for entry in own}
        if self._shown and self._shown[1]["id"] not in ids:
            print("It has been answered elsewhere, or is gone.")
            self._shown = self._reason = None
            self._keys_from = time.monotonic() + _SETTLE_SECONDS
        self._advance()

    def _advance(self) -> None:
        if self._shown:
            return
        print(*self._held, sep="", end="")
        if self._not_shown:
            print(f"{self._not_shown:,} more events are only in the log")
        self._held, self._not_shown = [], 0
        entries = [(gate, entry) for gate, own in self._pending.items() for entry in own]
        for gate, entry in sorted(entries, key=lambda pair: not pair[1]["waiting"]):
            if (mark := (entry["id"], entry["waiting"])) not in self._passed:
                print("\n" + describe_entry(entry, self.names.get(gate)))
                if self._may_answer:
                    # A long request scrolls its first lines away, so the host is named again.
                    print(as_text(f"Send this to {entry['host']}?"), _KEYS, sep="\n")
                    self._shown = gate, entry
                    return
                self._passed.add(mark)

    def on_key(self, typed: str) -> bool:
        """Returns False to quit. Of pasted text, only a reason is taken."""
        if self._reason is not None:
            self._type_reason(typed)
        elif (key := typed.strip().lower()) == "q":
            return False
        elif self._shown and time.monotonic() >= self._keys_from:
            if key in _ANSWERS:
                self._answer(*_ANSWERS[key])
            elif key == "r":
                self._reason = ""
                print("Reason: ", end="")
            elif key == "s":
                self._next()
        return True

    def _type_reason(self, typed: str) -> None:
        for char in typed:
            reason = self._reason or ""
            if char in "\r\n":
                print()
                self._answer("deny", "request", reason)
                return
            if char in "\x7f\b":
                self._reason = reason[:-1]
                print("\b \b" * bool(reason), end="")
            elif char.isprintable():
                self._reason = reason + char
                print(char, end="")

    def _answer(self, verb: str, scope: str, reason: str | None = None) -> None:
        assert self._shown is not None
        gate, entry = self._shown
        body = {"for": scope, "reason": reason, "via": "watch"}
        try:
            gate.call("POST", f"/v1/approvals/{entry['id']}/{verb}", body)
            self._pending[gate] = gate.call("GET", "/v1/approvals")
        except LiveError as error:
            print(f"Not answered: {as_text(error)}")
        else:
            print(f"{'Allowed' if verb == 'allow' else 'Denied'}, for this {scope}.")
            self._passed.add((entry["id"], not entry["waiting"]))
        self._next()

    def _next(self) -> None:
        assert self._shown is not None
        self._passed.add((self._shown[1]["id"], self._shown[1]["waiting"]))
        self._shown = self._reason = None
        self._advance()
        self._keys_from = time.monotonic() + _SETTLE_SECONDS


def _lines(message: dict[str, Any]) -> list[str]:
    import msgspec

    from gatekeeper.audit.event import Event
    from gatekeeper.audit.lines import terminal_line

    events = msgspec.convert(message.get("events", []), list[Event])
    lines = [terminal_line(event, sys.stdout.isatty()).decode() for event in events]
    for each in message.get("sums", ()):
        what = " ".join(filter(None, (each["verdict"], each["host"], each["reason"])))
        lines.append(as_text(f"and {each['count']:,} more: {what}") + "\n")
    if dropped := message.get("dropped"):
        lines.append(f"{dropped:,} more events are only in the log\n")
    return lines
