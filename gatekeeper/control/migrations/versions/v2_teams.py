"""Control tokens, suspensions, refreshed secrets and approvals.

It only adds, so replicas that serve with schema 1 carry on until they are replaced.
"""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, LargeBinary, Text

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("sandboxes", Column("suspended_by", Text))
    op.add_column("sandboxes", Column("given_name", Text))
    op.create_index("ix_sandboxes_given_name", "sandboxes", ["given_name"])
    op.add_column("replicas", Column("schema_version", Integer))
    op.add_column("replicas", Column("grace", Double))
    op.create_table(
        "tokens",
        Column("name", Text, primary_key=True),
        Column("token_hash", LargeBinary, nullable=False, unique=True),
        Column("scope", Text, nullable=False),
        Column("created", Double, nullable=False),
        Column("expires", Double),
    )
    op.create_table(
        "holds",
        Column("id", Text, primary_key=True),
        Column("name", Text, nullable=False, index=True),
        Column("labels", Text, nullable=False),
        Column("held_by", Text, nullable=False),
        Column("expires", Double),
    )
    op.create_table(
        "refreshes",
        Column("secret", Text, primary_key=True),
        Column("revision", BigInteger, nullable=False),
    )
    op.create_table(
        "approvals",
        Column("key", Text, primary_key=True),
        Column("revision", BigInteger, nullable=False, index=True),
        Column("data", LargeBinary, nullable=False),
    )
