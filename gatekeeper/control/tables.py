"""The store's tables as they are now. migrations/ says how a database gets there."""

from sqlalchemy import BigInteger, Column, Double, Integer, LargeBinary, MetaData, Table, Text

SCHEMA_VERSION = 2

metadata = MetaData()

# This table has one row. Every change begins by raising the revision, and so holds its lock until
# the commit. Revisions therefore become visible in order, and a reader needs only those above the
# last that it saw.
head = Table(
    "head",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("revision", BigInteger, nullable=False),
    Column("key_check", Text, nullable=False),
)

sandboxes = Table(
    "sandboxes",
    metadata,
    Column("uid", Text, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("revision", BigInteger, nullable=False, index=True),
    Column("expires", Double, nullable=False, index=True),
    Column("token_hash", LargeBinary, nullable=False),
    Column("spec", Text, nullable=False),
    Column("sealed_values", LargeBinary, nullable=False),
    Column("suspended_by", Text),
    # If a scoped token made it, this is its name, and `name` only has to be unique. So no team can
    # take a name from another, or learn that it is in use.
    Column("given_name", Text, index=True),
)

sources = Table(
    "sources",
    metadata,
    Column("address", Text, primary_key=True),
    Column("uid", Text, nullable=False, index=True),
)

# Deleted sandboxes are listed here for as long as a replica may not have learnt of it.
endings = Table(
    "endings",
    metadata,
    Column("uid", Text, primary_key=True),
    Column("revision", BigInteger, nullable=False, index=True),
    Column("reason", Text, nullable=False),
    Column("time", Double, nullable=False),
)

replicas = Table(
    "replicas",
    metadata,
    Column("id", Text, primary_key=True),
    Column("revision", BigInteger, nullable=False),  # This revision is in force on all its workers.
    Column("seen", Double, nullable=False),
    Column("listeners", Text, nullable=False),
    Column("trusted", Text, nullable=False),
    Column("schema_version", Integer),  # A replica that knows only schema 1 leaves it null.
    Column("grace", Double),  # It serves for this long without the store. Schema 1 does not say.
)

tokens = Table(
    "tokens",
    metadata,
    Column("name", Text, primary_key=True),
    Column("token_hash", LargeBinary, nullable=False, unique=True),
    Column("scope", Text, nullable=False),
    Column("created", Double, nullable=False),
    Column("expires", Double),
)

# No sandbox can be created that has a hold's labels and, unless it is empty, its name.
holds = Table(
    "holds",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False, index=True),
    Column("labels", Text, nullable=False),
    Column("held_by", Text, nullable=False),
    Column("expires", Double),
)

refreshes = Table(
    "refreshes",
    metadata,
    Column("secret", Text, primary_key=True),
    Column("revision", BigInteger, nullable=False),
)

approvals = Table(
    "approvals",
    metadata,
    Column("key", Text, primary_key=True),
    Column("revision", BigInteger, nullable=False, index=True),
    Column("data", LargeBinary, nullable=False),
)
