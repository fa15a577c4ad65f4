"""What each sandbox has used, in memory that all the processes of a replica share.

The control process gives each sandbox a row, and the workers count in it. A row is locked with
`lockf`, which the kernel undoes if the holder is killed.
"""

import fcntl
import os
import struct
from collections.abc import Collection
from time import monotonic

from gatekeeper.quota import Exceeded, Quota, Rate
from gatekeeper.state import nameless_file

# A row is a uid, a bucket for requests and one for bytes, and each worker's open connections.
_UID_BYTES = 32
_BUCKET = struct.Struct("dd")  # A bucket holds how much is used, and as of when.
_COUNT = struct.Struct("I")
_REQUESTS, _BYTES, _COUNTS = (_UID_BYTES + n * _BUCKET.size for n in range(3))


def _owner(uid: str) -> bytes:
    return uid.encode().ljust(_UID_BYTES)


class QuotaTable:
    """Make it before the processes are forked."""

    def __init__(self, workers: int) -> None:
        self.workers = workers
        self.file = nameless_file("quotas")
        self.counts = struct.Struct(f"{workers}I")
        self.width = _COUNTS + self.counts.size


class RowAllocator:
    """Gives each sandbox a row. A restarted control process finds the rows as they were."""

    def __init__(self, quota_table: QuotaTable) -> None:
        self._file, self._width = quota_table.file, quota_table.width
        data = os.pread(self._file, os.fstat(self._file).st_size, 0)
        starts = range(0, len(data), self._width)
        self._taken = {data[at : at + _UID_BYTES].decode().rstrip(): at for at in starts}
        self._free = list(set(starts) - set(self._taken.values()))

    def of(self, uid: str) -> int:
        if uid not in self._taken:
            at = self._free.pop() if self._free else len(self._taken) * self._width
            self._taken[uid] = at
            self._write(at, uid)
        return self._taken[uid]

    def release(self, uid: str) -> None:
        if (at := self._taken.pop(uid, None)) is not None:
            self._free.append(at)

    def keep(self, uids: Collection[str]) -> None:
        for uid in self._taken.keys() - uids:
            self.release(uid)

    def _write(self, at: int, uid: str) -> None:
        fcntl.lockf(self._file, fcntl.LOCK_EX, 1, at)
        try:
            os.pwrite(self._file, _owner(uid).ljust(self._width, b"\0"), at)
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, at)


class SharedMeter:
    """One worker's view of a row. `quota` may be replaced, and the counts carry on."""

    __slots__ = ("_at", "_count_offset", "_open", "_quota_table", "_uid", "quota")

    def __init__(
        self, quota_table: QuotaTable, worker: int, row: int, uid: str, quota: Quota
    ) -> None:
        self.quota = quota
        self._quota_table, self._at, self._uid = quota_table, row, uid
        self._count_offset = _COUNTS + worker * _COUNT.size
        self._open = 0
        self._set_open(0)  # The connections of this worker's predecessor have died with it.

    def connect(self) -> None:
        limit = self.quota.connections
        try:
            row = self._lock()
            used = sum(self._quota_table.counts.unpack_from(row, _COUNTS)) if row else 0
            if not row or (limit is not None and used >= limit):
                raise Exceeded("connections", 1)
            self._open += 1
            self._write(self._count_offset, _COUNT.pack(self._open))
        finally:
            self._unlock()

    def disconnect(self) -> None:
        self._set_open(self._open - 1)

    def close(self) -> None:
        """Detach from the row, which may be reused while this sandbox's connections still close."""
        self._set_open(0)
        self._uid = ""

    def request(self) -> None:
        if rate := self.quota.requests:
            self._take("requests", _REQUESTS, rate, 1, 0)

    def send(self, size: int, announced: int = 0) -> None:
        if rate := self.quota.bytes_sent:
            self._take("bytes sent", _BYTES, rate, size, announced)

    def _set_open(self, count: int) -> None:
        self._open = count
        try:
            if self._lock():
                self._write(self._count_offset, _COUNT.pack(count))
        finally:
            self._unlock()

    def _take(self, what: str, bucket: int, rate: Rate, amount: int, ahead: int) -> None:
        try:
            if not (row := self._lock()):
                raise Exceeded(what, 1)
            used, then = _BUCKET.unpack_from(row, bucket)
            speed, now = rate.amount / rate.seconds, monotonic()
            used = max(0, used - (now - then) * speed) + amount
            if (excess := used + ahead - rate.amount) > 0:
                raise Exceeded(what, min(excess / speed, rate.seconds))
            self._write(bucket, _BUCKET.pack(used, now))
        finally:
            self._unlock()

    def _lock(self) -> bytes | None:
        """Lock the row and return it, or None if the sandbox has ended and the row is another's."""
        quota_table = self._quota_table
        fcntl.lockf(quota_table.file, fcntl.LOCK_EX, 1, self._at)
        row = os.pread(quota_table.file, quota_table.width, self._at)
        return row if row.startswith(_owner(self._uid)) else None

    def _write(self, offset: int, data: bytes) -> None:
        os.pwrite(self._quota_table.file, data, self._at + offset)

    def _unlock(self) -> None:
        fcntl.lockf(self._quota_table.file, fcntl.LOCK_UN, 1, self._at)
