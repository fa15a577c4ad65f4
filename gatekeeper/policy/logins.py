"""How git over SSH and PostgreSQL logins are put before the rules, which know methods and paths.

A git command over SSH is the request that does the same in git's smart HTTP. A PostgreSQL login
has the method LOGIN and the path /DATABASE/USER. So the matching, the comparison of policies and
the ceiling need no code of their own for either.
"""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from gatekeeper.policy.actions import FETCH, FETCHING, GIT_HANDSHAKE, PUSHING
from gatekeeper.policy.errors import Invalid
from gatekeeper.policy.paths import literal, parse_pattern

LOGIN = "LOGIN"
METHOD_OF = {"ssh": "POST", "postgres": LOGIN}
# Each pattern matches only paths that a client can ask for, and together they match them all.
POSSIBLE_PATHS = {"ssh": (f"/*/**{FETCHING}", f"/*/**{PUSHING}"), "postgres": ("/*/*",)}
# This is what a git command does before it has named any ref.
FIRST_ACTION = {FETCHING: FETCH, PUSHING: GIT_HANDSHAKE}
MAX_NAME_BYTES = 63  # PostgreSQL cuts a longer name short, which would make it another name.

_NOT_IN_NAME = re.compile(r"[/%;\\#?]|\*\*|,\s|^\.{0,2}$").search


def login_path(database: str, user: str) -> str:
    return f"/{literal(database)}/{literal(user)}"


def login_at(path: str) -> tuple[str, str]:
    """Returns the database and the user."""
    database, _, user = path[1:].partition("/")
    return unquote(database), unquote(user)


def parse_name(text: str) -> str:
    """Parses the name of a user or a database, in which `*` is any run of characters."""
    if _NOT_IN_NAME(text) or not text.isprintable() or len(text.encode()) > MAX_NAME_BYTES:
        fix = f"It has up to {MAX_NAME_BYTES} bytes, and none of / % ; \\ # ?. List each by itself."
        raise Invalid(f"{text!r} is not the name of one user or database", fix)
    return parse_pattern("/" + "*".join(map(literal, text.split("*"))))[1:]


def login_patterns(databases: Iterable[str], users: Iterable[str]) -> tuple[str, ...] | None:
    """Takes what `parse_name` returns. With no names of a kind, any name passes."""
    paths = {f"/{database}/{user}" for database in databases or "*" for user in users or "*"}
    return None if "/*/*" in paths else tuple(sorted(paths))


def names_in(patterns: Iterable[str]) -> dict[str, list[str]]:
    """Undoes `login_patterns`, and returns the keys of a rule."""
    logins = list(map(login_at, patterns))
    keys = {"users": {user for _, user in logins}, "databases": {name for name, _ in logins}}
    return {key: sorted(names) for key, names in keys.items() if names and names != {"*"}}


def repository_at(path: str) -> str:
    return path.removesuffix(FETCHING) if path.endswith(FETCHING) else path.removesuffix(PUSHING)


def is_possible(scheme: str, path: str) -> bool:
    if scheme == "ssh":
        return repository_at(path) not in ("", path)
    return path.count("/") == 2 and all(login_at(path))
