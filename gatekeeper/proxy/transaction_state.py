"""The states of an HTTP transaction.

    ┌─> JUDGING ─> HOLDING_BODY ─> PARSING_BODY        if the verdict needs the body;
    │      │            │               │              only a large one is parsed in a thread
    │      │<───────────┴───────────────┘
    │      ├──> AWAITING_APPROVAL                      if only a person can allow it
    │      │ The request is allowed.
    │      ├──> REQUEST_HOOKS ─────────────────────┐   once, if addons cover the host
    └──────│───────┘ The result is judged afresh.  │
           ├──> AWAITING_SECRET                    │   if a value has to be fetched
           ├──> CONNECTING <────┐                  │   if the pool has no connection
           v                    │ one retry        │
    AWAITING_RESPONSE ──────────┘                  │   The request leaves on entry.
           │ The final head arrives.               │
           ├──> RESPONSE_HOOKS                     │   if addons cover the host
           v                                       │
    SENDING_RESPONSE <───── An addon answers. ─────┘   A WebSocket stays here until it closes.
           │ The response is complete.
           ├──> FINISHING_UPLOAD                       if a 2xx came before the request's end
           v
          DONE                                         The audit event is written on entry.

A branch with no arrow out of it rejoins the main line below. The request's body flows on, beside
the response, in every state from AWAITING_RESPONSE to FINISHING_UPLOAD.

`stop` leads from any state to DONE, for a refusal, a failure, a deadline or a client that has left.
Before SENDING_RESPONSE the client gets the refusal as its response. From then on, the response is
aborted in a way that the client cannot take for its end.
"""

from enum import Enum, auto


class TransactionState(Enum):
    """Each comment says what the state waits for."""

    JUDGING = auto()  # It never waits, and is left within the same call.
    HOLDING_BODY = auto()  # It waits for the body, or for enough of a git push.
    PARSING_BODY = auto()  # It waits for the parser's thread.
    AWAITING_APPROVAL = auto()  # It waits for a person's answer.
    REQUEST_HOOKS = auto()  # It waits for the addons, and for a body that they read.
    AWAITING_SECRET = auto()  # It waits for a secret's source.
    CONNECTING = auto()  # It waits for the look-up, the dial and the TLS handshake.
    AWAITING_RESPONSE = auto()  # It waits for the origin's final head, and passes on interim ones.
    RESPONSE_HOOKS = auto()  # It waits for the addons, and for a body that they read.
    SENDING_RESPONSE = auto()  # It waits for the rest of the response's body.
    FINISHING_UPLOAD = auto()  # It waits for the origin to take the rest of the request's body.
    DONE = auto()
