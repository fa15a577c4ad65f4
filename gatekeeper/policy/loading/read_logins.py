"""Reads what is particular to the rules and secrets for ssh:// and postgres://."""

from collections.abc import Sequence

from gatekeeper.policy.loading.document import Node
from gatekeeper.policy.loading.reader import Reader
from gatekeeper.policy.logins import login_patterns, parse_name
from gatekeeper.policy.sources import SSH_AGENT, Origin
from gatekeeper.policy.targets import LOGIN_SCHEMES, Target, Written

LOGIN_KEYS = ("users", "databases")
_ANY_RULE = ("host", "ports", "reason", "private", "dns", "except")
_ANY_SECRET = ("from", "optional", "hosts", "aliases")
_SECRET_KEYS = {"ssh": ("paths",), "postgres": ("prefix", "length", "files")}


def read_logins(reader: Reader, fields: dict[str, Node]) -> tuple[str, ...] | None:
    users, databases = (reader.limit(fields, key, parse_name) or () for key in LOGIN_KEYS)
    return login_patterns(databases, users)


def check_login_rule(reader: Reader, fields: dict[str, Node], written: Written, deny: bool) -> None:
    scheme, host, _, path = written
    for key in LOGIN_KEYS if scheme != "postgres" else ():
        if key in fields:
            reader.problem(fields[key], f"{key}: is for postgres://", "Start the host with that.")
    if scheme not in LOGIN_SCHEMES:
        return
    own = LOGIN_KEYS if scheme == "postgres" else ("paths" if deny else "git",)
    fix = f"Limit it with {': and '.join(own)}:."
    for key in fields:
        if key not in (*_ANY_RULE, *own, *LOGIN_KEYS):
            reader.problem(fields[key], f"{key}: does not go with {scheme}://", fix)
    if path and "git" not in fields:
        reader.problem(fields["host"], f"a {scheme}:// rule takes no path in its URL", fix)
    if not deny and host.kind not in ("name", "network"):
        cause = f"a {scheme}:// rule takes an exact name or an address range"
        reader.problem(fields["host"], cause, "The protocol does not name its host: list each one.")


def check_login_secret(
    reader: Reader, fields: dict[str, Node], hosts: Sequence[Target], source: Origin
) -> None:
    schemes = {target.scheme for target in hosts}
    if len(schemes) > 1:
        reader.problem(fields["hosts"], "a secret's hosts all have one scheme", "Use two secrets.")
    elif source == SSH_AGENT and schemes - {"ssh"}:
        reader.problem(
            fields["from"], "ssh-agent serves only ssh:// hosts", "Start them with that."
        )
    for scheme, own in _SECRET_KEYS.items():
        for key in fields if schemes == {scheme} else ():
            if key not in (*_ANY_SECRET, *own):
                reader.problem(fields[key], f"{key}: does not go with {scheme}://", "Remove it.")
