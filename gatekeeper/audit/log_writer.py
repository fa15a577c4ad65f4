"""Writes one worker's events to the audit log in batches, and sums up floods of refusals."""

import asyncio
import os
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from pathlib import Path
from time import monotonic

from gatekeeper.audit.chain import Chain
from gatekeeper.audit.event import Event
from gatekeeper.audit.lines import json_line, terminal_line
from gatekeeper.audit.shares import LogShares, shorten
from gatekeeper.audit.sinks import STDOUT, open_sink
from gatekeeper.audit.spool import Spool
from gatekeeper.audit.summaries import Allowance, Summaries, allowance_of, is_refusal
from gatekeeper.limits import KIB, MIB, Limits

FLUSH_SECONDS = 0.01
FLUSH_BYTES = 128 * KIB
_FORMAT_TOGETHER = 32
# The log counts as stalled when this much waits, or when it has taken nothing for this long.
STALL_BYTES = 8 * MIB
STALL_SECONDS = 10.0
WATCH_SECONDS = 0.5
# Open exchanges still end while the log is stalled. Past this backlog, their events are summed up.
BACKLOG_BYTES = 16 * MIB
CLOSE_SECONDS = 2.0


class _State(Enum):
    """WRITING <-> FAILING, and either -> CLOSED."""

    WRITING = auto()
    FAILING = auto()
    CLOSED = auto()


class LogWriter:
    def __init__(
        self,
        log_file: Path | None,
        limits: Limits,
        on_summed: Callable[[Event], None],
        on_health: Callable[[bool], None],
        chain: Chain | None = None,
    ) -> None:
        self._on_summed, self._on_health = on_summed, on_health
        self._loop = asyncio.get_running_loop()
        self._name = str(log_file or "on standard output")
        self._format: Callable[[Event], bytes] = json_line
        if log_file is None and os.isatty(STDOUT):
            self._format = partial(terminal_line, colour=not os.environ.get("NO_COLOR"))
            chain = None
        try:
            opener = partial(open_sink, log_file and log_file.absolute(), limits, chain)
            self._spool = Spool(opener, chain.leave if chain else bytes, self._on_write_error)
        except OSError as error:
            message = f"cannot open the audit log {self._name}: {error.strerror}"
            raise type(error)(message) from error
        if chain:
            chain.join()

        self._state = _State.WRITING
        self._unformatted: list[Event] = []
        self._batch: list[bytes] = []
        self._room_in_batch = FLUSH_BYTES
        self._backlog_full = False
        self._flush_timer: asyncio.TimerHandle | None = None
        self._flushed_at = 0.0
        self._watch_timer: asyncio.TimerHandle | None = None
        # These say how much the spool had written when it last made progress, and when that was.
        self._progress_bytes, self._progress_time = 0, 0.0

        self._refusals_per_second = limits.refusals_per_second
        self._refusals: Counter[Allowance] = Counter()
        self._summaries = Summaries()
        self._second_timer: asyncio.TimerHandle | None = None

        self.shares: LogShares | None = None
        self._open_without_line: set[str | None] = set()
        self._open_with_line: set[str | None] = set()

    def write(self, event: Event, may_sum: bool) -> None:
        if (shares := self.shares) is not None:
            is_over = event.uid != shares.exempt and shares.is_over(event.uid or event.sandbox)
            if is_over and self._state is not _State.CLOSED:
                self._write_over_share(shares, shorten(event), may_sum)
                return
            if not may_sum:
                self._track_open(event, has_line=True)
        if (event.verdict != "allow" or self._backlog_full) and may_sum and self._sum_up(event):
            return
        self._append(event)

    def _write_over_share(self, shares: LogShares, event: Event, may_sum: bool) -> None:
        # An open exchange gets a line only for a secret. Once it has one, its end needs one too.
        if not may_sum:
            never_shown = not event.count or event.id in self._open_without_line
            needs_line = bool(event.secrets) or event.id in self._open_with_line
            self._track_open(event, has_line := needs_line or not never_shown)
            if has_line:
                self._append(event)
                return
        if event.count:
            self._summaries.add(shares.coarsen(event))
            self._on_summed(event)
            self._start_second()

    def _track_open(self, event: Event, has_line: bool) -> None:
        self._open_without_line.discard(event.id)
        self._open_with_line.discard(event.id)
        if not event.count:
            (self._open_with_line if has_line else self._open_without_line).add(event.id)

    def _append(self, event: Event) -> None:
        self._unformatted.append(event)
        if self.shares is not None and event.uid != self.shares.exempt:
            self._format_events()
            self.shares.charge(event.uid or event.sandbox, len(self._batch[-1]))
        elif len(self._unformatted) >= _FORMAT_TOGETHER:
            self._format_events()
        if self._room_in_batch <= 0:
            self._submit_batch()
        if self._flush_timer is None and self._state is not _State.CLOSED:
            # A timer would wake a quiet gate once more for each line, with its caches cold.
            quiet = monotonic() - self._flushed_at > FLUSH_SECONDS
            self._flush_timer = self._loop.call_later(0 if quiet else FLUSH_SECONDS, self._flush)

    def _format_events(self) -> None:
        """Formatting several at once costs far fewer misses of the CPU's caches."""
        events, self._unformatted = self._unformatted, []
        lines = [*map(self._format, events)]
        self._batch += lines
        self._room_in_batch -= sum(map(len, lines))

    def reopen(self) -> None:
        if self._state is not _State.CLOSED:
            self._spool.reopen()
            self._schedule_flush()

    def close(self) -> int:
        """Write out what is left, and return how many lines could not be written.

        This blocks, but gives up soon on a log that takes nothing.
        """
        if self._state is _State.CLOSED:
            return 0
        self._unformatted += self._summaries.take()
        self._submit_batch()
        self._enter(_State.CLOSED)
        self._backlog_full, self._room_in_batch = False, 0
        for timer in (self._flush_timer, self._watch_timer, self._second_timer):
            if timer is not None:
                timer.cancel()
        if lost := self._spool.close(CLOSE_SECONDS):
            message = f"audit log {self._name}: {lost} lines were never written"
            _say_in_thread(message).join(CLOSE_SECONDS)
        return lost

    def _enter(self, state: _State) -> None:
        self._state = state
        self._on_health(state is _State.WRITING)

    def _submit_batch(self) -> None:
        self._format_events()
        lines, self._batch = self._batch, []
        if self._state is _State.CLOSED:
            for line in lines:
                message = f"after the audit log closed: {line.decode().rstrip()}"
                _say_in_thread(message).join(FLUSH_SECONDS)
            return
        if lines:
            if not self._spool.backlog:
                self._note_progress()
            self._spool.put(lines)
        self._room_in_batch = FLUSH_BYTES
        self._backlog_full = self._spool.backlog > BACKLOG_BYTES
        if self.shares is not None:
            self.shares.note_backlog(self._spool.backlog)

    def _note_progress(self) -> None:
        self._progress_bytes, self._progress_time = self._spool.bytes_written, self._loop.time()

    def _schedule_flush(self) -> None:
        if self._flush_timer is None and self._state is not _State.CLOSED:
            self._flush_timer = self._loop.call_later(FLUSH_SECONDS, self._flush)

    def _flush(self) -> None:
        self._flush_timer, self._flushed_at = None, monotonic()
        problem = self._problem()
        if problem and self._state is _State.WRITING:
            self._enter(_State.FAILING)
            _say_in_thread(
                f"audit log {self._name} cannot be written ({problem}); refusing new traffic"
            )
        elif not problem and self._state is _State.FAILING:
            self._enter(_State.WRITING)
            _say_in_thread(f"audit log {self._name} is being written again")
        behind = self._spool.busy
        self._submit_batch()
        if behind or self._state is _State.FAILING:
            self._schedule_flush()
        elif self._watch_timer is None and self._spool.busy:
            # Waking the loop again after each batch is a tenth of a quiet gate's work. A failed
            # write reports itself, so only a stall needs a timer.
            self._watch_timer = self._loop.call_later(WATCH_SECONDS, self._watch)

    def _watch(self) -> None:
        self._watch_timer = None
        if self._spool.busy:
            self._schedule_flush()

    def _on_write_error(self) -> None:
        with suppress(RuntimeError):  # The loop may have closed.
            self._loop.call_soon_threadsafe(self._schedule_flush)

    def _problem(self) -> str | None:
        spool = self._spool
        if spool.bytes_written != self._progress_bytes:
            self._note_progress()
        if error := spool.error:
            return error.strerror or str(error)
        # Recovery needs a much smaller backlog, so that a slow reader does not make the state flap.
        most = STALL_BYTES if self._state is _State.WRITING else STALL_BYTES // 8
        stuck = self._loop.time() - self._progress_time > STALL_SECONDS
        backlog = spool.backlog
        return "writes are stalled" if backlog and (backlog > most or stuck) else None

    def _sum_up(self, event: Event) -> bool:
        """Put the event into a summary if it is part of a flood, and return whether it was."""
        if not (self._backlog_full or self._exceeds_allowance(event)):
            return False
        # An attempt with a secret keeps its request on record for as long as lines can be kept.
        exact = bool(event.secrets) and not self._backlog_full
        if not self._summaries.add(event, exact=exact):
            return False
        self._on_summed(event)
        self._start_second()
        return True

    def _exceeds_allowance(self, event: Event) -> bool:
        if self._state is _State.CLOSED or not is_refusal(event):
            return False
        self._start_second()
        allowance = allowance_of(event)
        self._refusals[allowance] += 1
        return self._refusals[allowance] > self._refusals_per_second

    def _start_second(self) -> None:
        if self._second_timer is None:
            self._second_timer = self._loop.call_later(1, self._end_second)

    def _end_second(self) -> None:
        self._second_timer = None
        self._refusals.clear()
        if self._backlog_full:
            self._start_second()
            return
        if self.shares is not None:
            self.shares.end_second()
        for summary in self._summaries.take():
            self._append(summary)


def _say_in_thread(message: str) -> threading.Thread:
    """Standard error may be the very pipe that is stalled, so the loop must not write to it."""

    def write() -> None:
        with suppress(OSError):
            os.write(2, f"gatekeeper: {message}\n".encode(errors="backslashreplace"))

    thread = threading.Thread(target=write, daemon=True)
    thread.start()
    return thread
