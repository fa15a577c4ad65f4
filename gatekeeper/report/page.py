"""The report as one HTML page that runs nothing and loads nothing."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from gatekeeper.policy.errors import printable

_TICKS = 6


def render(report: dict[str, Any], selection: str) -> str:
    environment = Environment(
        loader=PackageLoader("gatekeeper.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"n": "{:,}".format, "utc": _utc, "span": _span}
    environment.globals |= {"ceiling": _ceiling, "ticks": _ticks}
    return environment.get_template("page.html").render(report, selection=selection)


def _visible(value: object) -> object:
    """Escaping leaves the characters that hide or reorder text, so those are spelt out."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _utc(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}"


def _span(seconds: int) -> str:
    units = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}
    name, size = next(unit for unit in units.items() if seconds % unit[1] == 0)
    return name if seconds == size else f"{seconds // size} {name}s"


def _ceiling(bars: Sequence[dict[str, Any]], verdicts: Sequence[str]) -> int:
    """A round and even number for the top of an axis."""
    peak = max(sum(bar[verdict] for verdict in verdicts) for bar in bars)
    scale: int = 10 ** (len(str(peak)) - 1)
    steps = (step * scale for step in (1, 2, 3, 4, 6, 8, 10))
    return next(top for top in steps if top >= peak and top % 2 == 0)


def _ticks(bars: Sequence[dict[str, Any]], seconds: int) -> list[tuple[int, str]]:
    """Bars to label, at round times."""
    least = math.ceil(len(bars) / _TICKS)
    every = next(step for step in (1, 2, 4, 6, 12, 24) if step >= least)
    if seconds * every >= 86400:
        pattern = "%Y-%m-%d" if seconds * every % 86400 == 0 else "%m-%d %H:%M"
    elif seconds * len(bars) > 86400:
        pattern = "%m-%d %H:%M"
    else:
        pattern = "%H:%M" if seconds * every % 60 == 0 else "%H:%M:%S"
    return [
        (index, bar["start"].strftime(pattern))
        for index, bar in enumerate(bars)
        if bar["start"].timestamp() // seconds % every == 0
    ]
