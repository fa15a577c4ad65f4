"""The states of an HTTP transaction.

    ┌─> JUDGING ─> HOLDING_BODY ──> PARSING_BODY       if the verdict needs the body;
    │      │            │                │             only a large one is parsed in a thread
    │      │<───────────┴────────────────┘
    │      │ The request is allowed.
    │      ├──> REQUEST_HOOKS ─────────────────────┐   once, if addons cover the host
    └──────│───────┘ The result is judged afresh.  │
           ├──> AWAITING_SECRET                    │   if a value has to be fetched
           ├──> CONNECTING <────┐                  │   if the pool has no connection
           v                    │ one retry        │
    AWAITING_RESPONSE ──────────┘                  │   Only now has anything left.
           │ The final head arrives.               │
           ├──> RESPONSE_HOOKS                     │   if addons cover the host
           v                                       │
    SENDING_RESPONSE <───── An addon answers. ─────┘   A WebSocket stays here until it closes.
           │ The response is complete.
           ├──> FINISHING_UPLOAD                       if a 2xx came before the request's end
           v
          DONE                                         The audit event is written on entry.

A branch to the right rejoins the main line below it. The request's body flows on, beside the
response, in every state from AWAITING_RESPONSE to FINISHING_UPLOAD.

`stop` leads from any state to DONE. Before SENDING_RESPONSE the client gets a refusal as its
response. From then on, the response is aborted in a way that the client cannot take for an end.
"""

from enum import Enum, auto


class State(Enum):
    JUDGING = auto()
    HOLDING_BODY = auto()
    PARSING_BODY = auto()
    REQUEST_HOOKS = auto()
    AWAITING_SECRET = auto()
    CONNECTING = auto()
    AWAITING_RESPONSE = auto()
    RESPONSE_HOOKS = auto()
    SENDING_RESPONSE = auto()
    FINISHING_UPLOAD = auto()
    DONE = auto()
