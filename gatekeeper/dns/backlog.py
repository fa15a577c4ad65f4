"""The datagrams of one sandbox that wait for its account's turn."""

from collections import deque
from collections.abc import Callable

from gatekeeper.net.shares import Account, Step

WAITING_QUERIES = 512  # A sandbox that has more is flooding.
_BYTES_PER_QUERY = 2048


class Backlog:
    """It exists only while it has a query, and calls `on_empty` at its end."""

    def __init__(self, account: Account, first: Step, on_empty: Callable[[], object]) -> None:
        self._account, self._on_empty = account, on_empty
        self.answers = deque([first])
        account.hold(self, 0)
        account.enqueue(self._answer_one)

    @property
    def is_full(self) -> bool:
        return len(self.answers) >= WAITING_QUERIES

    def _answer_one(self) -> None:
        try:
            if self.answers:
                self.answers.popleft()()
        finally:
            if self.answers:
                self._account.enqueue(self._answer_one)
            else:
                self._account.release(self)
                self._on_empty()

    def memory(self) -> int:
        return len(self.answers) * _BYTES_PER_QUERY

    def evict(self, error: Exception) -> None:
        self._account.release(self)
        self.answers.clear()
