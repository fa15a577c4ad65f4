"""Values that stand for all the values of a param.

A generic value is a word that no pattern of either policy names. A rule that covers such a value
covers every value of the same form, so each form needs to be tried only once.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations, count
from typing import NamedTuple

from gatekeeper.policy.model import Request

type ParamValues = dict[str, str | None]  # With None, the entries that use a param are left out.

_GLOB = re.compile(r"[\w.*-]*\*[\w.*-]*")


class GenericValues(NamedTuple):
    words: dict[str, str]
    values: ParamValues  # A param that takes no generic value keeps the one that it had.
    forms: dict[str, list[str]]  # These are the values to try, for each param that takes some.


def generic_values(
    start: ParamValues, text: str, loads: Callable[[ParamValues], bool]
) -> GenericValues:
    """Finds the kind of value that each param takes, by trying which ones the policy loads."""
    found = GenericValues(_generic_words(list(start), text), dict(start), {})
    # A value is checked only once the other params of its entry have values, so this runs twice.
    for name in (*start, *start):
        for family in _value_families(found.words[name], text):
            if loads(found.values | {name: family[0]}):
                found.forms[name], found.values[name] = family, family[0]
                break
    return found


def _generic_words(names: Sequence[str], text: str) -> dict[str, str]:
    """Gives each param a word that is not in the policies' text, and that fits no partial glob."""
    text = text.lower()
    in_globs = "".join(_GLOB.findall(text))
    letters = [letter for letter in "xzqjkwyvbfgu" if letter not in in_globs] or ["x"]
    words = (letter * length for length in count(3) for letter in letters)
    unused = (word for word in words if word not in text)
    return dict(zip(names, unused, strict=False))


def _value_families(word: str, text: str) -> list[list[str]]:
    """Returns the forms of a value for each kind of key. The first form tells the kinds apart."""
    # One segment more than any pattern has stars shows whether rules cover a path of any depth.
    stars = max((path.count("*") for path in re.findall(r"/[^\s,]*", text)), default=0)
    paths = ["/".join([word] * depth) for depth in range(1, stars + 3)]
    port = next(port for port in map(str, count(54321)) if port not in text)
    hosts = [f"https://{paths[-1]}", f"http://{word}", f"tcp://{word}:{port}", f"{word}:{port}"]
    return [
        [*paths, *hosts, "8.8.8.8", "10.213.77.1"],
        [f"refs/{path}" for path in paths],
        [port, "1-65535"],
        ["10.213.77.1", "0.0.0.0/0", "::/0"],
        ["true", "false"],
        ["allow", "deny"],
        ["inspect", "passthrough"],
    ]


def values_within(requests: Iterable[Request]) -> list[str]:
    """Returns the parts of some requests that a param could have filled in."""
    return list(dict.fromkeys(value for request in requests for value in _parts(request)))


def _parts(request: Request) -> Iterator[str]:
    origin = request._replace(method=None, websocket=False).url
    yield from (request.host, origin, origin + request.path, str(request.port))
    yield from (origin + request.path[at:] for at, char in enumerate(request.path) if char == "/")
    for separator, text in (("/", request.path.strip("/")), (".", request.host)):
        pieces = text.split(separator)
        for start, end in combinations(range(len(pieces) + 1), 2):
            yield separator.join(pieces[start:end]).removesuffix(".git")
