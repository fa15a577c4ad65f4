"""A sandbox as it is stored, and the deltas that keep a worker's copy current."""

from enum import StrEnum
from hashlib import sha256
from pathlib import Path

import msgspec

from gatekeeper.quota import Quota
from gatekeeper.reasons import Reason

Address = tuple[str, int]

EVERY_SECRET = "*"
CEILING = "/ceiling"  # Where policies are listed by name, no file can have this one.


class Role(StrEnum):
    """Who made a suspension or a hold. Only the operator can lift the operator's."""

    OPERATOR = "operator"
    TOKEN = "token"


class Rejected(Exception):
    """A call cannot be carried out. The text says why, and holds no secret."""

    status = 422


class Forbidden(Rejected):
    status = 403


class NoSuchRecord(Rejected):
    status = 404


class NoSuchSandbox(NoSuchRecord):
    revision = 0  # If set, the store had no such sandbox at this revision.


class Conflict(Rejected):
    status = 409


class StoreError(Rejected):
    status = 503


def token_hash(token: str) -> bytes:
    # A token is 256 random bits, so a slow hash would add nothing.
    return sha256(token.encode()).digest()


class PolicyInputs(msgspec.Struct, frozen=True):
    """All that a sandbox's policy is made from. Sandboxes with equal inputs share one policy."""

    policy: str
    params: tuple[tuple[str, str], ...] = ()
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()


class SandboxSpec(msgspec.Struct, frozen=True, gc=False):
    """What a sandbox was created with. The field names are a stored format."""

    terms: PolicyInputs
    labels: dict[str, str]
    sources: tuple[str, ...]
    quota: Quota
    created: float
    request: str  # This keyed digest of the creating call lets a repeat be recognised.
    unforced_labels: tuple[str, ...] = ()  # A scoped token chose the values of these freely.
    value_hosts: dict[str, tuple[str, ...]] = {}  # Each handed-over value was given for these.
    created_by: Role = Role.OPERATOR
    token_values: tuple[str, ...] = ()  # A scoped token handed these over; the operator, the rest.

    @property
    def trusted_labels(self) -> dict[str, str]:
        """Only these may choose a secret."""
        return {key: text for key, text in self.labels.items() if key not in self.unforced_labels}


class SandboxRecord(msgspec.Struct, frozen=True, gc=False):
    uid: str
    name: str
    token_hash: bytes
    expires: float
    spec: SandboxSpec
    values: dict[str, bytes]
    row: int = 0  # This is its place in the replica's quota table, and is not stored.
    suspended_by: Role | None = None


class PolicyTemplate(msgspec.Struct, frozen=True):
    """A named policy's files as they were when it last loaded, before any param is filled in."""

    path: str
    texts: dict[str, bytes]
    params: tuple[str, ...]

    def read(self, path: Path) -> bytes:
        if str(path) not in self.texts:
            raise PermissionError("it is not one of the policy's files")
        return self.texts[str(path)]


class PolicySet(msgspec.Struct, frozen=True):
    templates: dict[str, PolicyTemplate] = {}
    digest: str = ""
    all_loaded: bool = True  # This is false while any policy has a problem.
    problems: dict[str, str] = {}  # The key is a policy's name.
    ceiling: PolicyTemplate | None = None


class StateDelta(msgspec.Struct, kw_only=True, omit_defaults=True):
    """What has changed. A field that is None has not."""

    # At this time, by the monotonic clock, the store held no later change.
    read_at: float | None = None
    clock_offset: float | None = None  # The store's clock is the monotonic clock plus this.
    is_snapshot: bool = False  # In a snapshot, `records` has every live sandbox.
    records: list[SandboxRecord] = []
    ended: dict[str, Reason] = {}  # The key is a uid.
    refreshed: dict[str, int] = {}  # Each secret comes with the revision of its last refresh.
    policies: PolicySet | None = None
    protected: list[Address] | None = None
