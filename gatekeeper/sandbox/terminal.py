"""Gives the command a pseudo-terminal and relays it, so that it never holds the user's own."""

import os
import select
import signal
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from gatekeeper.sandbox.terminal_modes import TerminalModes

_CHUNK = 65536
_WRITE_ONLY = os.O_WRONLY | os.O_NOCTTY


def _write(fd: int, data: bytes) -> None:
    """If the terminal has closed, the data is discarded so that the command can go on."""
    with suppress(OSError):
        while data:
            data = data[os.write(fd, data) :]


def _read(fd: int) -> bytes:
    try:
        return os.read(fd, _CHUNK)
    except OSError:
        return b""


def _readable(*fds: int, wait: bool = True) -> list[int]:
    poller = select.poll()
    for fd in fds:
        poller.register(fd, select.POLLIN)
    return [fd for fd, _ in poller.poll(None if wait else 0)]


class Terminal:
    """Replaces each standard stream that is a terminal."""

    def __init__(self) -> None:
        self._real = [fd for fd in (1, 2, 0) if os.isatty(fd)]
        self.streams = [0, 1, 2]
        self.controlling = 0 if 0 in self._real else None
        self.keyless = bool(self._real) and self.controlling is None
        self.interrupted = False  # The last key was Ctrl-C, and it sent the command SIGINT.
        self._modes, self._modes_to_redo = TerminalModes(), b""
        self._showing = threading.Lock()
        self._keyboard: ExitStack | None = None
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
        # The terminal must be restored even from the background, which would stop this process.
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        # Threads do the copying, as a non-blocking terminal would affect its other users.
        output = threading.Thread(target=self._relay_output, daemon=True)
        self.attach()
        output.start()
        try:
            yield
        finally:
            output.join()
            self.detach()

    def attach(self) -> None:
        """Takes the keyboard and restores the command's modes, if this job is in the foreground."""
        if not self._real or self._keyboard is not None or _in_background(self._real[0]):
            return
        self._keyboard = ExitStack()
        if 0 in self._real:
            with suppress(termios.error):
                self._keyboard.enter_context(self._relaying_keys())
        with self._showing:
            self._show(self._modes_to_redo)
        self.resize()

    def detach(self) -> None:
        """Leaves the terminal as the user's shell expects it. The command must not be running."""
        if not self._real:
            return
        with self._showing:
            while self._show_waiting_output():
                pass
            _write(self._real[0], self._modes.undo())
            self._modes_to_redo, self._modes = self._modes.redo(), TerminalModes()
        if self._keyboard is not None:
            self._keyboard.close()
            self._keyboard = None

    def _relay_output(self) -> None:
        while _readable(self._near):
            with self._showing:
                if self._show_waiting_output() == b"":
                    return

    def _show_waiting_output(self) -> bytes | None:
        """Returns None if there is none, and no bytes once the sandbox has closed the terminal."""
        if not _readable(self._near, wait=False):
            return None
        self._show(data := _read(self._near))
        return data

    def _show(self, data: bytes) -> None:
        self._modes.feed(data)
        _write(self._real[0], data)

    @contextmanager
    def _relaying_keys(self) -> Iterator[None]:
        before = termios.tcgetattr(0)
        raw = termios.tcgetattr(0)
        tty.cfmakeraw(raw)
        if 1 not in self._real:  # The rest of a pipeline still writes plain lines there.
            raw[tty.OFLAG] = before[tty.OFLAG]
        termios.tcsetattr(0, termios.TCSADRAIN, raw)
        stop, stopper = os.pipe()
        threading.Thread(target=self._relay_keys, args=(stop,), daemon=True).start()
        try:
            yield
        finally:
            os.close(stopper)
            # Flushing drops the terminal's answers to the command's last queries, which the user's
            # shell would take for typing.
            with suppress(termios.error):
                termios.tcsetattr(0, termios.TCSAFLUSH, before)

    def _relay_keys(self, stop: int) -> None:
        # A read from the background then fails, rather than stopping the gate and its monitor.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTIN])
        while stop not in _readable(0, stop) and (keys := _read(0)):
            inner = termios.tcgetattr(self._near)
            sends_signals = bool(inner[tty.LFLAG] & termios.ISIG)
            self.interrupted = sends_signals and inner[tty.CC][termios.VINTR] in keys
            _write(self._near, keys)
        os.close(stop)


def _in_background(terminal: int) -> bool:
    try:
        return os.tcgetpgrp(terminal) != os.getpgrp()
    except OSError:
        return False
