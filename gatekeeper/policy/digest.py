"""A policy's digest. Rules are hashed in blocks, so that a similar policy can reuse most."""

import json
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import cache
from hashlib import sha256
from operator import attrgetter

BLOCK = 8


@cache
def _meaning(kind: type) -> Callable[[object], object]:
    return attrgetter(*(field.name for field in fields(kind) if field.compare))


def hash_of(entries: Sequence[object]) -> bytes:
    """Takes dataclasses of one kind, and leaves out the fields that equality ignores."""
    if not entries:
        return b""
    kind: type = type(entries[0])
    plain = list(map(_meaning(kind), entries))
    return sha256(json.dumps(plain, default=sorted, check_circular=False).encode()).digest()


def block_hashes(rules: Sequence[object]) -> list[bytes]:
    return [hash_of(rules[at : at + BLOCK]) for at in range(0, len(rules), BLOCK)]


def combine(*sections: list[bytes]) -> str:
    return sha256(b"".join(sha256(b"".join(each)).digest() for each in sections)).hexdigest()[:12]
