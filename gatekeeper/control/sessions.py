"""A PostgreSQL session that gives up on a silent server.

TCP keep-alive cannot do this, because a proxy in between answers it for a server that has gone.
"""

import time
from collections.abc import Generator
from typing import Any

import psycopg

SILENCE_SECONDS = 3.0


class DatabaseSession(psycopg.Connection[Any]):
    silence_seconds = SILENCE_SECONDS

    def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
        """The driver waits for every answer here, and resumes `gen` ten times a second."""
        return super().wait(self._until_silent(gen), *args, **options)

    def _until_silent(self, operation: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        ready, heard = None, time.monotonic()
        while True:
            try:
                wanted = operation.send(ready)
            except StopIteration as end:
                return end.value
            if ready := (yield wanted):
                heard = time.monotonic()
            elif time.monotonic() - heard > self.silence_seconds:
                self.pgconn.finish()  # The pool discards a session that is closed.
                raise psycopg.OperationalError(f"no answer for {self.silence_seconds:g} s")
