"""Gives the command a pseudo-terminal and relays it, so that it never holds the user's own."""

import os
import signal
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_CHUNK = 65536
_WRITE_ONLY = os.O_WRONLY | os.O_NOCTTY


def _copy(source: int, target: int) -> None:
    with suppress(OSError):
        while data := os.read(source, _CHUNK):
            while data:
                data = data[os.write(target, data) :]


class Terminal:
    """Replaces each standard stream that is a terminal."""

    def __init__(self) -> None:
        self._real = [fd for fd in (1, 2, 0) if os.isatty(fd)]
        self.streams = [0, 1, 2]
        self.controlling = 0 if 0 in self._real else None
        self.keyless = bool(self._real) and self.controlling is None
        if self._real:
            self._near, self._far = os.openpty()
            termios.tcsetattr(self._far, termios.TCSANOW, termios.tcgetattr(self._real[0]))
            self.resize()
            if self.keyless:
                # The keyboard belongs to another program of the pipeline, which may be reading a
                # password. A write-only terminal makes the command's reads fail instead of hang.
                both, self._far = self._far, os.open(os.ttyname(self._far), _WRITE_ONLY)
                os.close(both)
            self.streams = [self._far if fd in self._real else fd for fd in self.streams]

    def resize(self) -> None:
        if self._real:
            with suppress(termios.error):
                termios.tcsetwinsize(self._near, termios.tcgetwinsize(self._real[0]))

    @contextmanager
    def relaying(self) -> Iterator[None]:
        """Leave this context only after the sandbox has ended, as it waits for the last output."""
        if not self._real:
            yield
            return
        os.close(self._far)
        # Threads do the copying, as a non-blocking terminal would affect its other users.
        output = threading.Thread(target=self._show, daemon=True)
        with self._keyboard():
            output.start()
            try:
                yield
            finally:
                output.join()

    def _show(self) -> None:
        _copy(self._near, self._real[0])
        # If the user's terminal has closed, the rest is discarded so that the command can go on.
        with open(os.devnull, "wb") as nowhere:
            _copy(self._near, nowhere.fileno())

    @contextmanager
    def _keyboard(self) -> Iterator[None]:
        if 0 not in self._real or _in_background():
            yield
            return
        before = termios.tcgetattr(0)
        raw = termios.tcgetattr(0)
        tty.cfmakeraw(raw)
        if 1 not in self._real:  # The rest of a pipeline still writes plain lines there.
            raw[tty.OFLAG] = before[tty.OFLAG]
        termios.tcsetattr(0, termios.TCSADRAIN, raw)
        threading.Thread(target=_copy, args=(0, self._near), daemon=True).start()
        try:
            yield
        finally:
            signal.signal(signal.SIGTTOU, signal.SIG_IGN)
            # Flushing drops the terminal's answers to the command's last queries, which the user's
            # shell would take for typing.
            with suppress(termios.error):
                termios.tcsetattr(0, termios.TCSAFLUSH, before)


def _in_background() -> bool:
    try:
        return os.tcgetpgrp(0) != os.getpgrp()
    except OSError:
        return False
