"""What is wrong with a policy, and where."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple


class Problem(NamedTuple):
    where: str  # This is "file:line", or the file or flag alone.
    cause: str
    fix: str = ""

    def __str__(self) -> str:
        return printable(f"{self.where}: {self.cause}. {self.fix}".rstrip())


class PolicyError(Exception):
    """Everything that keeps a policy from loading."""

    def __init__(self, problems: Iterable[Problem], files: Iterable[Path] = ()) -> None:
        self.problems = list(problems)
        # These were read or looked for, so a change to one of them may be the repair.
        self.files = tuple(files)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class Invalid(ValueError):
    """A bad value. Whoever knows its line turns it into a Problem."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause}. {fix}" if fix else cause)
        self.cause = cause
        self.fix = fix


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    from difflib import get_close_matches

    known = {choice.lower(): choice for choice in sorted(choices)}
    if close := get_close_matches(word.lower(), known, n=1):
        return f"Did you mean {known[close[0]]!r}?"
    return f"Use one of: {', '.join(known.values())}." if known else ""


def printable(value: object) -> str:
    """Returns the text with control characters spelt out, safe for one line of a terminal."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
