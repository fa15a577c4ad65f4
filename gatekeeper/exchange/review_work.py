"""Estimates the work of judging a request again, in units of about a microsecond.

A sandbox chooses that work by its paths and its prompts' URLs, and a new policy must be applied to
all its open requests at once. The fixed cost of an ordinary request is not counted.
"""

from collections.abc import Iterator

from gatekeeper.exchange.request import RequestVerdict
from gatekeeper.policy.llm import is_contact
from gatekeeper.policy.paths import MAX_READING_SEGMENTS, has_one_reading, readings

_FOR_A_URL = 25
_CHARS_PER_UNIT = 32


def review_work(verdict: RequestVerdict, most: int) -> int:
    """Counting is work too, so it stops once it has passed `most`."""
    work = 0
    for fixed, path in _paths(verdict):
        work += fixed
        if work <= most and not has_one_reading(path):
            found = readings(path)
            work += len(path) * len(found or [path]) // _CHARS_PER_UNIT
            work += sum(map(len, found)) if found else MAX_READING_SEGMENTS
        if work > most:
            break
    return work


def _paths(verdict: RequestVerdict) -> Iterator[tuple[int, str]]:
    if not has_one_reading(verdict.path):
        yield 1, verdict.path
    if (reader := verdict.prompt_reader) and reader.actions:
        for action in filter(is_contact, reader.actions):
            yield _FOR_A_URL, "/" + action.split("/", 3)[-1]
