"""Picks the settings of an agent that a sandbox may have a copy of."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

# A hook's command and a permission's rule are free text, in which people also write logins.
_LOGIN = re.compile(
    r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{20}"  # This is a long run of letters and digits.
    r"|\b(?:sk-|gh[opsu]_|github_pat_|glpat-|xox[a-z]-|AIza)[\w-]{12}"
    r"|://[^/\s@]+:[^/\s@]+@|\bcurl\b.* (?:-u|--user)[ =]"
    r"|(?i:\b(?:bearer|basic) +[\w+/.=-]{12}"
    r"|(?:token|secret|password|api[_-]?key)(?:=|: *)[\"']?[^\s$\"']"
    r"|--[\w-]*(?:token|secret|password|key) +[\"']?[^\s$\"'])"
).search


def carried_settings(settings: dict[str, Any], known: Sequence[str]) -> dict[str, Any]:
    """Keeps the known keys, and each switch at the top level, as that cannot be a login.

    `known` has patterns for dotted paths, in which a list's items have the list's own path.
    """
    switches = {key: value for key, value in settings.items() if isinstance(value, bool)}
    return (_kept(settings, "", known) or {}) | switches


def _kept(value: Any, path: str, known: Sequence[str]) -> Any:
    """Returns None if nothing of the value is kept."""
    if isinstance(value, dict):
        inner = {key: _kept(value[key], f"{path}.{key}".lstrip("."), known) for key in value}
        kept = {key: each for key, each in inner.items() if each is not None and not _LOGIN(key)}
        # A hook or a status line has a type, and a group of hooks has those. A part is not valid.
        is_whole = path and ("type" in value or "hooks" in value)
        return None if is_whole and len(kept) < len(value) else kept or None
    if isinstance(value, list) and value:
        items = [item for each in value if (item := _kept(each, path, known)) is not None]
        return items or None
    is_known = any(fnmatchcase(path, pattern) for pattern in known)
    return value if is_known and not (isinstance(value, str) and _LOGIN(value)) else None
