"""One decision, as it stands in the audit log. Field names are a stored format."""

import os
from base64 import b32encode
from collections.abc import Callable
from datetime import datetime
from itertools import count
from typing import Annotated, Literal

import msgspec

Verdict = Literal["allow", "deny", "would_deny", "error"]

# `http` and `https` are one request. `tls` and `tcp` are a connection that was relayed, or refused
# once its first bytes were seen. `connect` and `socks5` are a connection that was refused before
# that. `dns` is one query. `control` is no traffic, but an event of a gateway's control plane.
# `ssh` is one git command, and `postgres` one session. `log` is a line about the log itself.
Protocol = Literal[
    "http", "https", "tls", "tcp", "ssh", "postgres", "connect", "socks5", "dns", "control", "log"
]

Size = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class Event(msgspec.Struct, omit_defaults=True, gc=False):
    time: Annotated[datetime, msgspec.Meta(tz=True)]
    sandbox: str | None
    client: str
    protocol: Protocol
    verdict: Verdict | Literal["pending"]  # An open exchange is pending until its request leaves.
    reason: str
    rule: str | None
    policy: str | None
    host: str | None
    port: int | None
    method: str | None = None  # For DNS, this is the record type.
    path: str | None = None
    status: int | None = None
    secrets: tuple[str, ...] = ()  # These were used, or an attempt was made to use them.
    labels: dict[str, str] | None = None
    bytes_sent: Size | None = None  # These bytes came from the sandbox.
    bytes_received: Size | None = None
    duration_ms: float | None = None
    websocket: bool = False
    flagged: bool = False  # It looks like an attempt to misuse a credential.
    scrubbed: bool = False  # The response held a secret.
    detail: str | None = None
    count: Size = 1  # It is 0 for an exchange that is still open, and above 1 for a summary.
    actions: tuple[str, ...] = ()  # These say what it does in git, GraphQL or MCP.
    forwarded_to: str | None = None  # This is the mirror that stands in for `host`.
    id: str | None = None  # The recorder fills this in. Logs of earlier releases have none.
    secrets_sent: tuple[str, ...] | None = None  # It is set whenever `secrets` is.
    approval: str | None = None  # This is the id of the entry that asked a person.
    answered_by: str | None = None
    user: str | None = None  # An SSH or PostgreSQL client asked to log in under this name.
    database: str | None = None
    # Only a gateway sets the rest.
    uid: str | None = None  # A sandbox's name can be used again, but its uid cannot.
    policy_name: str | None = None
    replica: str | None = None
    started: datetime | None = None
    caller: str | None = None  # This names the control token.
    changes: dict[str, str] | None = None
    sealed: tuple[str, ...] = ()  # The response's fields that were sealed; "cookie" for any cookie.
    cookies_dropped: bool = False

    @property
    def secrets_that_left(self) -> tuple[str, ...]:
        """Logs of earlier releases have no `secrets_sent`, and name only the secrets that left."""
        return self.secrets if self.secrets_sent is None else self.secrets_sent


def _id_sequence() -> Callable[[], str]:
    prefix = b32encode(os.urandom(10)).decode().lower()
    return map(f"{prefix}-%d".__mod__, count(1)).__next__


def _restart_ids() -> None:
    global _next_id
    _next_id = _id_sequence()


_next_id = _id_sequence()
os.register_at_fork(after_in_child=_restart_ids)


def new_event_id() -> str:
    """Return an id that no other worker, replica or run will use.

    It is 80 random bits for the process, and a counter. The counter tells how busy the gate is,
    so do not show an id to a sandbox.
    """
    return _next_id()
