"""Parses times, sizes, counts and rates in flags. `what` names the flag in a message."""

import re
from collections.abc import Callable

from gatekeeper.cli.options import bad_input
from gatekeeper.quota import Rate

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9}
_BYTES |= {"kib": 2**10, "mib": 2**20, "gib": 2**30}
_NUMBER = r"\d{1,15}(?:\.\d+)?"


def _tight(text: str) -> str:
    return "".join(text.split()).lower()


def seconds(text: str, what: str) -> float:
    if re.fullmatch(_NUMBER, tight := _tight(text)):
        return float(tight)
    part = f"({_NUMBER})([smhd])"
    if not re.fullmatch(f"(?:{part})+", tight):
        bad_input(f"{what} takes a time such as 90s, 15m, 1h30m or 7d, not {text!r}")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, tight))


def size(text: str, what: str) -> int:
    found = re.fullmatch(f"({_NUMBER})([a-z]*)", _tight(text))
    if not found or found[2] not in _BYTES:
        bad_input(f"{what} takes a size such as 4096, 64KiB or 50MB, not {text!r}")
    return int(float(found[1]) * _BYTES[found[2]])


def count(text: str, what: str) -> int:
    if not re.fullmatch(r"\d{1,15}|\d{1,3}(?:,\d{3}){1,4}", tight := _tight(text)):
        bad_input(f"{what} takes a whole number, not {text!r}")
    return int(tight.replace(",", ""))


def rate(
    text: str | None, what: str, amount: Callable[[str, str], int], example: str
) -> Rate | None:
    if text is None:
        return None
    first, _, period = _tight(text).partition("/")
    if not first or not period:
        bad_input(f"{what} takes an amount and a time, as in {example}, not {text!r}")
    return Rate(amount(first, what), seconds(period if period[0].isdigit() else f"1{period}", what))
