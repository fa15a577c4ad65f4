"""Events over time, in bars as narrow as the whole span allows."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import Any, get_args

from gatekeeper.audit.event import Event
from gatekeeper.reasons import Verdict

BARS = 120
VERDICTS: tuple[str, ...] = get_args(Verdict)

_EPOCH = datetime.fromtimestamp(0, UTC)
_HOUR, _DAY = 3600, 86400
# Each divides the next, so bars merge exactly, whatever order the events come in.
_WIDTHS = (1, 5, 15, 30, 60, 300, 900, 1800, _HOUR, 3 * _HOUR, 6 * _HOUR, 12 * _HOUR, _DAY)
_WIDTHS_BEYOND = tuple(7 * _DAY * 4**power for power in range(8))


class Timeline:
    def __init__(self) -> None:
        self._wider = iter(_WIDTHS + _WIDTHS_BEYOND)
        self._width = next(self._wider)
        self._bars: defaultdict[int, dict[str, int]] = defaultdict(_empty_bar)
        self._first = datetime.max.replace(tzinfo=UTC)
        self._last = datetime.min.replace(tzinfo=UTC)
        # The latest event's bar, which is nearly always the next one's too.
        self._start, self._end, self._bar = self._first, self._last, _empty_bar()

    def add(self, event: Event) -> None:
        time = event.time
        if time > self._last:
            self._last = time
        if time < self._first:
            self._first = time
        if not self._start <= time < self._end:
            self._move_to(time)
        self._bar[event.verdict] += event.count

    def _move_to(self, time: datetime) -> None:
        while self._number(self._last) - self._number(self._first) >= BARS:
            narrow, bars = self._width, self._bars
            self._width, self._bars = next(self._wider), defaultdict(_empty_bar)
            for number, bar in bars.items():
                for verdict, count in bar.items():
                    self._bars[number * narrow // self._width][verdict] += count
        number = self._number(time)
        self._start, self._end = self._time(number), self._time(number + 1)
        self._bar = self._bars[number]

    def _number(self, time: datetime) -> int:
        return (time - _EPOCH) // timedelta(seconds=self._width)

    def _time(self, number: int) -> datetime:
        return _EPOCH + timedelta(seconds=number * self._width)

    def result(self) -> dict[str, Any]:
        numbers = range(min(self._bars, default=0), max(self._bars, default=-1) + 1)
        bars = [{"start": self._time(number), **self._bars[number]} for number in numbers]
        totals = {name: sum(bar[name] for bar in self._bars.values()) for name in VERDICTS}
        return {
            "events": sum(totals.values()),
            "first": self._first if bars else None,
            "last": self._last if bars else None,
            "verdicts": totals,
            "timeline": {"seconds": self._width, "bars": bars},
        }


def _empty_bar() -> dict[str, int]:
    return dict.fromkeys(VERDICTS, 0)
