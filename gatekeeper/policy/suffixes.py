"""Public suffixes: the names under which strangers register their own."""

from functools import cache
from pathlib import Path


@cache
def _listed() -> tuple[frozenset[str], dict[str, str]]:
    """Returns the list's entries, and for each name above an entry, that entry."""
    from publicsuffixlist import PSLFILE

    lines = Path(PSLFILE).read_text(encoding="utf-8").splitlines()
    entries = [line for line in lines if line and line[0] not in "/!"]
    above: dict[str, str] = {}
    for entry in entries:
        parent = entry
        while parent := parent.partition(".")[2]:
            above.setdefault(parent, entry.removeprefix("*."))
    return frozenset(entries), above


def public_suffix_under(name: str) -> str | None:
    """Returns a public suffix whose registrants a wildcard over `name` would match, if any."""
    if "." not in name:
        return name
    entries, above = _listed()
    spelt = ".".join(map(_unicode, name.split(".")))  # The list spells names in Unicode.
    if spelt in entries or "*." + spelt.partition(".")[2] in entries:
        return name
    return above.get(spelt)


def _unicode(label: str) -> str:
    return label[4:].encode().decode("punycode", "replace") if label.startswith("xn--") else label
