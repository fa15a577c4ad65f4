"""Recognises the regular expressions for hosts that a policy can state. None of them is run."""

import re

# An expression made of these parts alone cannot match a letter, or cannot match a dot.
_STRUCTURE = r"[()|+*?]|\{[\d,]+\}|\\d|\[\[:digit:\]\]"
_NO_LETTER = re.compile(rf"(?:{_STRUCTURE}|[\d:]|\\[.\[\]]|\[(?:\d-\d|[\d.:]|\\\.)+\])+")
_NO_DOT = re.compile(rf"(?:{_STRUCTURE}|[\d:]|\\[\[\]]|\[(?:\d-\d|a-f|A-F|[\d:])+\])+")
_STARTS_WITH_BRACKET = re.compile(r"\^\\\[(?![?*{])[^|]*")
_HOST = re.compile(r"(\^|\\\.|\^\.[*+]\\\.|\((?:\^\|\\\.|\\\.\|\^)\))((?:[a-z\d-]|\\\.)+)\$")


def matches_only_addresses(expression: str) -> bool:
    """Tells whether the expression matches no name that has a dot.

    The usual expression for IPv6 also matches a word such as "cafe", which has no public address.
    """
    if expression == ":" or _STARTS_WITH_BRACKET.fullmatch(expression):
        return True
    return all(
        re.fullmatch(r"\^(?![?*{]).*\$", branch)
        and any(parts.fullmatch(branch[1:-1]) for parts in (_NO_LETTER, _NO_DOT))
        for branch in _branches(expression)
    )


def _branches(expression: str) -> list[str]:
    """Splits at each | outside parentheses, because each branch needs its own anchors."""
    branches, start, depth = [], 0, 0
    for at, character in enumerate(expression):
        depth += (character == "(") - (character == ")")
        if character == "|" and depth <= 0:
            branches.append(expression[start:at])
            start = at + 1
    return [*branches, expression[start:]]


def as_host_pattern(expression: str) -> str | None:
    """Returns the same as `a.com`, `*.a.com` or `.a.com`, if the expression is that simple."""
    if match := _HOST.fullmatch(expression):
        prefix = "" if match[1] == "^" else "." if match[1].startswith("(") else "*."
        return prefix + match[2].replace("\\", "")
    return None
