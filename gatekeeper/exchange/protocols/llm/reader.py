"""Drives one request or WebSocket to a model API through its reader."""

from collections.abc import Callable
from functools import partial

from gatekeeper.exchange.protocols.llm.errors import closing_frames, explain
from gatekeeper.exchange.protocols.llm.request import ModelRequest
from gatekeeper.exchange.protocols.reading import ActionReader
from gatekeeper.exchange.protocols.strict import MAX_NAME, Head, Unreadable
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.limits import Limits
from gatekeeper.policy import Decision
from gatekeeper.policy.actions import Actions

# A WebSocket keeps this many actions of earlier messages, for the log and for a new policy.
_REMEMBERED = 32
_FEW_ACTIONS = 5  # The slowest URL takes a few milliseconds to judge.


class PromptReader(ActionReader):
    def __init__(
        self, api: str, head: Head, credential_keys: frozenset[bytes], limits: Limits
    ) -> None:
        super().__init__(head)
        self._request = ModelRequest(api, head, credential_keys, limits)
        self.is_compressed = bool(head.codings)
        self._has_read_body = False

    def read_head(self, websocket: bool, overridden: bool) -> None:
        if overridden:
            self._give_up("it overrides its method or its coding")
        else:
            self._read(partial(self._request.read_head, websocket))

    def feed(self, data: bytes, last: bool) -> bool:
        if self.actions is None:
            self.read_ahead(data)
        has_learnt, self._has_read_body = self._has_read_body, False
        return has_learnt

    def read_ahead(self, body: bytes) -> bool:
        """Reads what `feed` is about to be given. Says whether that will be quick to judge."""
        if self.actions is None:
            self._read(partial(self._request.read_body, body))
            self._has_read_body = True
        return self.is_quick_to_judge

    @property
    def is_quick_to_judge(self) -> bool:
        return len(self.actions or ()) <= _FEW_ACTIONS

    def inflates_within(self, body: bytes, most: int) -> bool:
        return self._request.inflate(body, most) is not None

    def feed_message(self, text: bytes) -> bool:
        """Takes a whole WebSocket message. Returns True when it does something new."""
        before = self.actions or ()
        self._read(partial(self._request.read_message, text))
        found, self.actions = self.actions or (), before
        if set(found) <= set(before):
            return False
        self.actions = tuple(dict.fromkeys((*found, *before[:_REMEMBERED])))
        return True

    def _read(self, read: Callable[[], Actions | None]) -> None:
        try:
            self.actions = read()
        except Unreadable as error:
            self._give_up(str(error))

    def refusal(self, decision: Decision) -> Refusal:
        refusal = super().refusal(decision)
        if actions := self.actions:
            # The log shows only the first actions, and must show the one that was refused.
            self.actions = tuple(dict.fromkeys((actions[0], *decision.lacking, *actions)))
        return refusal

    def explain(self, refusal: Refusal) -> None:
        explain(self._request.api, refusal)

    def closing_frames(self, refusal: Refusal) -> bytes:
        return closing_frames(self._request.api, refusal)

    @property
    def logged_actions(self) -> Actions:
        return tuple(action[:MAX_NAME] for action in super().logged_actions)
