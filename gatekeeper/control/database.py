"""Connections, transactions and migrations: all that differs between SQLite and PostgreSQL."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import (
    URL,
    Connection,
    Double,
    Engine,
    create_engine,
    event,
    literal_column,
    make_url,
    text,
)
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from gatekeeper.control.records import Address, StoreError
from gatekeeper.control.reserve import CHECKPOINT_PAGES, keep_reserve

_CHANNEL = "gatekeeper"
_NOTIFY = text(f"SELECT pg_notify('{_CHANNEL}', :text)")
_MIGRATION_LOCK = int.from_bytes(b"gatekeep")
_RELISTEN_SECONDS = 0.2
_LISTEN_CHECK_SECONDS = 2.0
# A change may wait for a lock, until the server's own statement_timeout ends it.
_CHANGE_SILENCE_SECONDS = 11.0
_SQLITE_CLOCK = "(julianday('now') - 2440587.5) * 86400"
_POSTGRESQL_CLOCK = "extract(epoch FROM clock_timestamp())::float8"

# A server that has vanished must show as an error within seconds.
_POSTGRESQL_OPTIONS = {
    "connect_timeout": "3",
    "tcp_user_timeout": "5000",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
    "application_name": "gatekeeper",
}
_POSTGRESQL_SESSION = """
    SET statement_timeout = '10s';
    -- A replica that freezes while it holds the lock must not stop the others' revocations.
    SET idle_in_transaction_session_timeout = '5s';
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'
"""


def _parse(given: str) -> URL:
    """Errors do not repeat the text, which may hold a password."""
    try:
        url = make_url(given.strip())
    except (ArgumentError, ValueError):
        url = URL.create("unknown")
    if "@" in (url.host or ""):
        raise StoreError("write an @ in the store's password as %40")
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        query = {**_POSTGRESQL_OPTIONS, **url.query}
        return url.set(drivername="postgresql+psycopg", query=query)
    if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    raise StoreError("--store takes postgresql://USER:PASSWORD@HOST/DATABASE or sqlite:////PATH")


class Database:
    def __init__(self, location: str | Path) -> None:
        """`location` is a URL, or the path of an SQLite file."""
        url = (
            _parse(location)
            if isinstance(location, str)
            else URL.create("sqlite", database=str(location))
        )
        self._sqlite = url.drivername == "sqlite"
        # This is the store's own time, in seconds since the epoch.
        self.clock = literal_column(_SQLITE_CLOCK if self._sqlite else _POSTGRESQL_CLOCK, Double)
        # This has the server's names, and every address at which it has answered.
        self.addresses: frozenset[Address] = frozenset()
        if self._sqlite:
            self._engine = self._quick = self._open_sqlite(url)
        else:
            self._engine = self._open_postgresql(url, pool_pre_ping=True)
            self._quick = self._open_postgresql(url, isolation_level="AUTOCOMMIT")

    def _open_sqlite(self, url: URL) -> Engine:
        path = Path(str(url.database))
        try:
            path.touch(0o600)
        except OSError as error:
            raise StoreError(
                f"cannot use {path}: {error.strerror}. Name another store with --store."
            ) from None
        engine = create_engine(url, connect_args={"timeout": 10})
        setup = f"PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = {CHECKPOINT_PAGES}"
        event.listen(engine, "connect", lambda raw, _: raw.executescript(setup))
        return engine

    def _open_postgresql(self, url: URL, **engine_options: Any) -> Engine:
        try:
            from gatekeeper.control.sessions import DatabaseSession

            engine = create_engine(url, pool_timeout=10, **engine_options)
        except ImportError:
            raise StoreError(
                "PostgreSQL needs its driver; install gatekeeper again, "
                "as in `uv tool install '.[postgresql]'`"
            ) from None
        except ArgumentError:
            raise StoreError("the hosts and ports in the store's URL do not pair up") from None
        options = engine.dialect.create_connect_args(url)[1]
        hosts = str(options.get("host") or "").split(",")
        ports = [int(port or 5432) for port in str(options.get("port") or "").split(",")]
        named = zip(hosts, ports * len(hosts), strict=False)
        self.addresses = frozenset((host, port) for host, port in named if host[:1] not in "/@")

        def connected(raw: Any, _: object) -> None:
            raw.execute(_POSTGRESQL_SESSION)
            raw.commit()
            # A server behind a Unix socket may have this port on loopback as well.
            self.addresses |= {(raw.info.hostaddr or "127.0.0.1", raw.info.port)}

        event.listen(
            engine, "do_connect", lambda _, __, args, kw: DatabaseSession.connect(*args, **kw)
        )
        event.listen(engine, "connect", connected)
        return engine

    @contextmanager
    def connect(self, quick: bool = False) -> Iterator[Connection]:
        """A quick connection has no transaction and is not checked first, as its caller retries."""
        try:
            with (self._quick if quick else self._engine).connect() as connection:
                yield connection
        except SQLAlchemyError as error:
            # SQLAlchemy's own text would quote the statement's values.
            cause = str(error.orig) if isinstance(error, DBAPIError) else type(error).__name__
            raise StoreError(f"cannot use the store: {cause.partition(chr(10))[0]}") from None

    @contextmanager
    def transaction(self, durable: bool = True) -> Iterator[Connection]:
        """A durable transaction is on disk when it ends."""
        with self.connect() as connection, self._long_timeout(connection, durable):
            if self._sqlite:
                level = "FULL" if durable else "NORMAL"
                connection.exec_driver_sql(f"PRAGMA synchronous = {level}")
            elif not durable:
                connection.exec_driver_sql("SET LOCAL synchronous_commit = off")
            yield connection
            connection.commit()

    @contextmanager
    def _long_timeout(self, connection: Connection, wanted: bool) -> Iterator[None]:
        if self._sqlite or not wanted:
            yield
            return
        session: Any = connection.connection.driver_connection
        session.silence_seconds = _CHANGE_SILENCE_SECONDS
        try:
            yield
        finally:
            del session.silence_seconds

    def keep_reserve(self) -> None:
        """Raises StoreError if more data would leave no room for revocations."""
        if self._sqlite:
            with self.connect() as connection:
                keep_reserve(connection, Path(str(self._engine.url.database)))

    def notify(self, payload: str) -> None:
        """Notify every replica. A notification may be lost, so replicas also poll."""
        if not self._sqlite:
            with suppress(StoreError), self.connect(quick=True) as connection:
                connection.execute(_NOTIFY, {"text": payload})

    def listen(self, on_notification: Callable[[str], object]) -> None:
        """Call `on_notification` with each payload, for ever."""
        failures = (StoreError, self._engine.dialect.loaded_dbapi.Error)
        while not self._sqlite:
            with suppress(*failures), self.connect(quick=True) as connection:
                raw: Any = connection.connection.driver_connection
                try:
                    while True:  # Repeating the statement finds out whether the session is silent.
                        raw.execute(f"LISTEN {_CHANNEL}")
                        for notice in raw.notifies(timeout=_LISTEN_CHECK_SECONDS):
                            on_notification(notice.payload)
                finally:
                    connection.invalidate()
            time.sleep(_RELISTEN_SECONDS)

    def migrate(self) -> None:
        """Brings the schema up to date, whole or not at all, and one replica at a time."""
        config = Config()
        folder = Path(__file__).with_name("migrations")
        config.set_main_option("script_location", str(folder).replace("%", "%%"))
        known = [script.revision for script in ScriptDirectory(folder).walk_revisions()]
        with self.transaction() as connection:
            lock = f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self._sqlite else lock)
            found = MigrationContext.configure(connection).get_current_revision()
            if found is not None and found not in known:
                raise StoreError(
                    f"the store has schema version {found}, and this gatekeeper knows up to "
                    f"{known[0]}. Upgrade gatekeeper, or name another store."
                )
            config.attributes["connection"] = connection
            command.upgrade(config, "head")

    def close(self) -> None:
        self._engine.dispose()
        self._quick.dispose()
