"""Takes every decision of one worker: a line in the log, and a count in the metrics."""

import asyncio
import os
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from gatekeeper.audit.event import Event, new_event_id
from gatekeeper.audit.lines import json_line, terminal_line
from gatekeeper.audit.metrics import Figures, Metrics
from gatekeeper.audit.privacy import PathFilter
from gatekeeper.audit.sinks import STDOUT, open_sink
from gatekeeper.audit.spool import Spool
from gatekeeper.audit.summaries import Source, Summaries, is_refusal, source
from gatekeeper.limits import KIB, MIB, Limits

FLUSH_SECONDS = 0.01
FLUSH_BYTES = 128 * KIB
# The log counts as stalled when this much waits, or when nothing was taken for this long.
STALL_BYTES = 8 * MIB
STALL_SECONDS = 10.0
# Open exchanges still end while it is. Past this, their events are summed up.
BACKLOG_BYTES = 16 * MIB
CLOSE_SECONDS = 2.0


class Recorder:
    """Belongs to the running event loop. While `healthy` is false, no new traffic may pass."""

    def __init__(
        self, log_file: Path | None, limits: Limits, omit_paths: PathFilter | None = None
    ) -> None:
        self.healthy = True
        self.metrics = Metrics()
        self.on_close: list[Callable[[], None]] = []
        self._loop = asyncio.get_running_loop()
        self._name = str(log_file or "on standard output")
        try:
            self._spool = Spool(partial(open_sink, log_file and log_file.absolute(), limits))
        except OSError as error:
            message = f"cannot open the audit log {self._name}: {error.strerror}"
            raise type(error)(message) from error
        self._line: Callable[[Event], bytes] = json_line
        if log_file is None and os.isatty(STDOUT):
            self._line = partial(terminal_line, colour=not os.environ.get("NO_COLOR"))
        if omit_paths is not None:
            whole = self._line
            self._line = lambda event: whole(omit_paths.apply(event))

        self._lines: list[bytes] = []
        self._room = FLUSH_BYTES
        self._full = False
        self._closed = False
        self._headway = (0, 0.0)  # bytes written, and when that figure was last good news
        self._flush_timer: asyncio.TimerHandle | None = None

        self._allowance = limits.refusals_per_second
        self._refusals: Counter[Source] = Counter()
        self._summaries = Summaries()
        self._second_timer: asyncio.TimerHandle | None = None

    def record(self, event: Event) -> None:
        if event.id is None:
            event.id = new_event_id()
        self.metrics.count(event)
        if self._full or (event.verdict != "allow" and self._is_flood(event)):
            self.metrics.summed(event)
            self._summaries.add(event)
            self._start_second()
        else:
            self._write(event)

    def figures(self) -> Figures:
        return self.metrics.figures(self.healthy)

    def reopen(self) -> None:
        if not self._closed:
            self._spool.reopen()
            self._start_flush()

    def close(self) -> None:
        """Write out everything. Blocks, but not for long on a log that takes nothing."""
        if self._closed:
            return
        self._lines += map(self._line, self._summaries.take())
        self._hand_over()
        self._closed, self._full, self._room, self.healthy = True, False, 0, False
        for timer in (self._flush_timer, self._second_timer):
            if timer is not None:
                timer.cancel()
        for callback in self.on_close:
            callback()
        if lost := self._spool.close(CLOSE_SECONDS):
            _say_in_thread(f"audit log {self._name}: {lost} lines were never written").join(
                CLOSE_SECONDS
            )

    def _write(self, event: Event) -> None:
        line = self._line(event)
        self._lines.append(line)
        self._room -= len(line)
        if self._room < 0:
            self._hand_over()
        if self._flush_timer is None:
            self._start_flush()

    def _hand_over(self) -> None:
        lines, self._lines = self._lines, []
        if self._closed:
            for line in lines:
                _say_in_thread(f"after the audit log closed: {line.decode().rstrip()}").join(
                    FLUSH_SECONDS
                )
            return
        if lines:
            if not self._spool.backlog:
                self._headway = (self._spool.bytes_written, self._loop.time())
            self._spool.put(lines)
        self._room = FLUSH_BYTES
        self._full = self._spool.backlog > BACKLOG_BYTES

    def _start_flush(self) -> None:
        if self._flush_timer is None and not self._closed:
            self._flush_timer = self._loop.call_later(FLUSH_SECONDS, self._flush)

    def _flush(self) -> None:
        self._flush_timer = None
        self._check_health()
        self._hand_over()
        if self._spool.busy or not self.healthy:
            self._start_flush()

    def _check_health(self) -> None:
        spool, now = self._spool, self._loop.time()
        if spool.bytes_written != self._headway[0]:
            self._headway = (spool.bytes_written, now)
        problem = None
        if error := spool.error:
            problem = error.strerror or str(error)
        elif backlog := spool.backlog:
            # Recovery asks for more than a dip below the mark, or a slow reader would flap it.
            mark = STALL_BYTES if self.healthy else STALL_BYTES // 8
            if backlog > mark or now - self._headway[1] > STALL_SECONDS:
                problem = "writes are stalled"
        if problem and self.healthy:
            _say_in_thread(
                f"audit log {self._name} cannot be written ({problem}); refusing new traffic"
            )
        elif not problem and not self.healthy:
            _say_in_thread(f"audit log {self._name} is being written again")
        self.healthy = not problem

    def _is_flood(self, event: Event) -> bool:
        if self._closed or not is_refusal(event):
            return False
        self._start_second()
        key = source(event)
        self._refusals[key] += 1
        return self._refusals[key] > self._allowance

    def _start_second(self) -> None:
        if self._second_timer is None:
            self._second_timer = self._loop.call_later(1, self._end_second)

    def _end_second(self) -> None:
        self._second_timer = None
        self._refusals.clear()
        if self._full:
            self._start_second()
            return
        for summary in self._summaries.take():
            self._write(summary)


def _say_in_thread(message: str) -> threading.Thread:
    """Standard error may be the very pipe that is stalled, so the loop must not write to it."""

    def write() -> None:
        with suppress(OSError):
            os.write(2, f"gatekeeper: {message}\n".encode(errors="backslashreplace"))

    thread = threading.Thread(target=write, daemon=True)
    thread.start()
    return thread
