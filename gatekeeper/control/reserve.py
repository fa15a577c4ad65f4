"""Keeps room inside SQLite's own files, so that a sandbox can be revoked on a full disk.

A change goes to the write-ahead log, and from there to free pages of the database. SQLite reuses
both without asking for more space, and no other program can take them.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection

from gatekeeper.control.records import StoreError
from gatekeeper.limits import MIB

# The log starts over at this length, which leaves most of its room for a late checkpoint.
CHECKPOINT_PAGES = 256
_LOG_BYTES = 4 * MIB
_FREE_PAGES = 256  # A page has 4 KiB.
_GROWTH_BYTES = 2 * MIB


def keep_reserve(connection: Connection, file: Path) -> None:
    """Call it before a change that adds data. Raises StoreError if that would use the reserve."""
    run = connection.exec_driver_sql
    free_pages = run("PRAGMA freelist_count").scalar_one()
    # Only the database and its index carry locks, which closing a descriptor would drop.
    with suppress(OSError), open(f"{file.resolve()}-wal", "r+b") as log:
        if os.fstat(log.fileno()).st_size < _LOG_BYTES:
            os.posix_fallocate(log.fileno(), 0, _LOG_BYTES)
    if free_pages >= _FREE_PAGES:
        return
    if shutil.disk_usage(file).free < 2 * _GROWTH_BYTES:
        raise StoreError("the store's disk is full; sandboxes can only be revoked")
    run(f"CREATE TABLE IF NOT EXISTS reserve AS SELECT zeroblob({_GROWTH_BYTES})")
    run("PRAGMA wal_checkpoint(FULL)").close()
    run("DROP TABLE IF EXISTS reserve")
    run("PRAGMA wal_checkpoint(FULL)").close()
