"""A sandbox as it is stored, and the delta that keeps a worker's copy current."""

from hashlib import sha256
from pathlib import Path

import msgspec

from gatekeeper.quota import Quota
from gatekeeper.reasons import Reason

Address = tuple[str, int]


class Rejected(Exception):
    """A call cannot be carried out. The text says why, and holds no secret."""

    status = 422


class NotFound(Rejected):
    status = 404


class Conflict(Rejected):
    status = 409


class StoreError(Rejected):
    status = 503


def token_hash(token: str) -> bytes:
    # A token is 256 random bits, so a slow hash would add nothing.
    return sha256(token.encode()).digest()


class Terms(msgspec.Struct, frozen=True):
    """All that a sandbox's policy is made from. Sandboxes with equal terms share one."""

    policy: str
    params: tuple[tuple[str, str], ...] = ()
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()


class Spec(msgspec.Struct, frozen=True, gc=False):
    """Field names are a stored format."""

    terms: Terms
    labels: dict[str, str]
    sources: tuple[str, ...]
    quota: Quota
    created: float
    request: str  # a keyed digest of the call that made it, to know a repeat


class Record(msgspec.Struct, frozen=True, gc=False):
    uid: str
    name: str
    token_hash: bytes
    expires: float
    spec: Spec
    values: dict[str, bytes]
    row: int = 0  # in this replica's quota_table of quotas; not stored


class Template(msgspec.Struct, frozen=True):
    """A named policy's files as they were when it last loaded, before any param is filled in."""

    path: str
    texts: dict[str, bytes]
    params: tuple[str, ...]

    def read(self, path: Path) -> bytes:
        if str(path) not in self.texts:
            raise PermissionError("it is not one of the policy's files")
        return self.texts[str(path)]


class PolicySet(msgspec.Struct, frozen=True):
    templates: dict[str, Template] = {}
    digest: str = ""
    all_loaded: bool = True  # no file has a problem


class StateDelta(msgspec.Struct, kw_only=True, omit_defaults=True):
    """What has changed. None is for what has not."""

    read_at: float | None = None  # by the monotonic clock, the store held no more than this
    is_snapshot: bool = False  # `records` is all of them
    records: list[Record] = []
    ended: dict[str, Reason] = {}  # reasons, by uid
    policies: PolicySet | None = None
    protected: list[Address] | None = None
