"""A sandbox as it is stored, and the deltas that keep a worker's copy current."""

from hashlib import sha256
from pathlib import Path

import msgspec

from gatekeeper.quota import Quota
from gatekeeper.reasons import Reason

Address = tuple[str, int]


class Rejected(Exception):
    """A call cannot be carried out. The text says why, and holds no secret."""

    status = 422


class NoSuchSandbox(Rejected):
    status = 404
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


class SandboxRecord(msgspec.Struct, frozen=True, gc=False):
    uid: str
    name: str
    token_hash: bytes
    expires: float
    spec: SandboxSpec
    values: dict[str, bytes]
    row: int = 0  # This is its place in the replica's quota table, and is not stored.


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


class StateDelta(msgspec.Struct, kw_only=True, omit_defaults=True):
    """What has changed. A field that is None has not."""

    # At this time, by the monotonic clock, the store held no later change.
    read_at: float | None = None
    clock_offset: float | None = None  # The store's clock is the monotonic clock plus this.
    is_snapshot: bool = False  # In a snapshot, `records` has every live sandbox.
    records: list[SandboxRecord] = []
    ended: dict[str, Reason] = {}  # The key is a uid.
    policies: PolicySet | None = None
    protected: list[Address] | None = None
