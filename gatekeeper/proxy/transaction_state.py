"""The states of an HTTP transaction.

    ┌─> JUDGING
    │      ├──> HOLDING_BODY                           if the verdict or a person needs the body
    │      ├──> PARSING_BODY                           if that body would take long to read
    │      ├──> AWAITING_APPROVAL                      if only a person can allow it
    │      │ The request is allowed.
    │      ├──> REQUEST_HOOKS ─────────────────────┐   once, if addons cover the host
    └──────│───────┘ The result is judged afresh.  │
           ├──> AWAITING_SECRET                    │   for each value that has to be fetched
           ├──> CONNECTING <────┐                  │   if the pool has no usable connection
           v                    │ one retry        │
    AWAITING_RESPONSE ──────────┘                  │   The request leaves on entry.
           │ The final head is passed on.          │
           ├──> RESPONSE_HOOKS                     │   if addons cover the host
           v                                       │
    SENDING_RESPONSE <───── An addon answers. ─────┘   A WebSocket stays here until it closes.
           │ The response is complete.
           ├──> FINISHING_UPLOAD                       if a 2xx ended before the request did
           v
          DONE                                         The final event is recorded on entry.

A branch with no arrow out of it rejoins the main line below. The request's body flows on, beside
the response, in every state from AWAITING_RESPONSE to FINISHING_UPLOAD. A response that may issue
tokens can stay in AWAITING_RESPONSE beyond its head, until the tokens in its body are sealed.
A stream that is held only for a person leaves HOLDING_BODY unread if it is too large or too slow.

- PARSING_BODY passes through JUDGING on its way down, where a policy that changed meanwhile is
  applied. A request that a person has approved is judged again too.
- The retry is for a request that the origin did not process, or an idempotent one on a reused
  connection, and only while its body is still queued and no head, even a 1xx, has come.
- Addons see a streamed response's pieces, and its end, in SENDING_RESPONSE.
- A client that still waits for 100 Continue skips FINISHING_UPLOAD. That state also ends if the
  origin closes.
- A response that ends with the origin's connection, but without TLS's close_notify, leads straight
  to DONE. That is no refusal, and the client's connection ends in the same way.

`stop` leads from any state to DONE, for a refusal, a failure, a deadline or a client that has left.
Before SENDING_RESPONSE the client gets the refusal as its response. From then on, the response is
aborted in a way that the client cannot take for its end. A model API's WebSocket gets a close frame
with the reason instead, if it is between messages and has no addons.

Two endings are put off:

- git reads a refusal only once it has sent its whole pack. So a refused push stays in HOLDING_BODY,
  or returns there from AWAITING_APPROVAL, and its pack is discarded.
- FINISHING_UPLOAD goes on for a while after a client that has sent everything has left.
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
    AWAITING_RESPONSE = auto()  # It waits for the final head, or for a body that is to be sealed.
    RESPONSE_HOOKS = auto()  # It waits for the addons, and for a body that they read.
    SENDING_RESPONSE = auto()  # It waits for the rest of the response's body.
    FINISHING_UPLOAD = auto()  # It waits for the origin to take the rest of the request's body.
    DONE = auto()
