"""Writes to the sink in a thread, so that a stalled reader or disk does not stall the loop."""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from gatekeeper.audit.sinks import Sink

RETRY_SECONDS = 0.2


class Spool:
    """Writes batches of lines in order, and retries a failed one until it goes through.

    Each attribute is assigned by one thread only, which is why there is no lock.
    """

    def __init__(
        self,
        open_sink: Callable[[], Sink],
        last_lines: Callable[[], bytes],
        on_error: Callable[[], None],
    ) -> None:
        """`last_lines` and `on_error` are called in the thread."""
        self.error: OSError | None = None
        self.bytes_written = 0
        self._lines_written = 0
        self._batches_done = 0
        self._batches_given = 0
        self._bytes_given = 0
        self._lines_given = 0
        self._open_sink, self._last_lines, self._on_error = open_sink, last_lines, on_error
        self._sink = open_sink()
        self._reopen = threading.Event()
        self._abandoned = threading.Event()
        # Each batch comes with the number of lines that had been given by its end.
        self._batches: queue.SimpleQueue[tuple[bytes, int] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="audit log", daemon=True)
        self._thread.start()

    @property
    def backlog(self) -> int:
        return self._bytes_given - self.bytes_written

    @property
    def busy(self) -> bool:
        return self._batches_done < self._batches_given

    def put(self, lines: list[bytes]) -> None:
        batch = b"".join(lines)
        self._bytes_given += len(batch)
        self._lines_given += len(lines)
        self._batches_given += 1
        self._batches.put((batch, self._lines_given))

    def reopen(self) -> None:
        self._reopen.set()
        self.put([])

    def close(self, timeout: float) -> int:
        """Wait for as long as writing makes progress, and return the number of unwritten lines."""
        self._batches.put(None)
        written = -1
        while self._thread.is_alive() and written != self.bytes_written:
            written = self.bytes_written
            self._thread.join(timeout)
        self._abandoned.set()
        return self._lines_given - self._lines_written

    def _run(self) -> None:
        while (batch := self._batches.get()) is not None and self._deliver(*batch):
            self._batches_done += 1
        if batch is None:
            self._deliver(self._last_lines(), self._lines_given)
        self._close_sink()

    def _deliver(self, batch: bytes, lines_by_end: int) -> bool:
        while not self._abandoned.is_set():
            try:
                if self._reopen.is_set():
                    # Open the new sink before closing the old, because a pipe's reader would take a
                    # gap for the end.
                    fresh = self._open_sink()
                    self._reopen.clear()
                    self._close_sink()
                    self._sink = fresh
                done = self._sink.write(batch) if batch else 0
            except OSError as error:
                self.error = error
                self._on_error()
                time.sleep(RETRY_SECONDS)
                continue
            batch = batch[done:]
            self._lines_written = max(self._lines_written, lines_by_end - batch.count(b"\n"))
            self.bytes_written += done
            if not batch:
                self.error = None
                return True
        return False

    def _close_sink(self) -> None:
        with suppress(OSError):
            self._sink.close()
