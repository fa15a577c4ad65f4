"""The limits on what the API takes. Each function returns the stored form, or raises Rejected."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields, replace
from ipaddress import ip_address, ip_network

from gatekeeper.broker.sources import MAX_SECRET_BYTES
from gatekeeper.control.messages import NAME, NAME_REQUIREMENT, Rule
from gatekeeper.control.records import Rejected
from gatekeeper.policy import BadName, normalise_host
from gatekeeper.quota import Quota, Rate

DAY = 86400
MAX_TTL = 30 * DAY
MAX_RULES = 1000
MAX_LABELS = 32
MAX_SOURCES = 16
MAX_TEXT = 4096
MAX_LABEL_TEXT = 256
_MAX_AMOUNT = 2**53

_LABEL = re.compile(r"[A-Za-z0-9][A-Za-z0-9._/-]{0,127}")


def _require(condition: object, requirement: str) -> None:
    if not condition:
        raise Rejected(requirement)


def _is_line(text: str, most: int = MAX_TEXT) -> bool:
    return len(text) <= most and text.isprintable()


def name(text: str) -> str:
    _require(NAME.fullmatch(text), NAME_REQUIREMENT)
    return text


def ttl(seconds: float, most: int = MAX_TTL) -> float:
    _require(0 < seconds <= most, f"ttl is above zero, and at most {most // DAY} days")
    return seconds


def line(text: str, what: str) -> str:
    _require(_is_line(text), f"{what} is one line of at most {MAX_TEXT} characters")
    return text


def params(given: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    pairs = ((line(k, "a param"), line(v.strip(), "a param")) for k, v in given.items())
    return tuple(sorted(pairs))


def param_patterns(given: Mapping[str, list[str]]) -> dict[str, list[str]]:
    patterns = [pattern for each in given.values() for pattern in each]
    _require(len(patterns) <= MAX_RULES, f"a token has at most {MAX_RULES} values for params")
    # With more, a long value would take too long to match.
    _require(all(each.count("*") <= 2 for each in patterns), "a param's pattern has at most two *")
    return {
        line(key, "a param"): sorted({line(text.strip(), "a param") for text in texts})
        for key, texts in sorted(given.items())
    }


def rules(given: Iterable[Rule]) -> tuple[str, ...]:
    texts = (r.strip() if isinstance(r, str) else json.dumps(r, ensure_ascii=False) for r in given)
    found = tuple(dict.fromkeys(line(text, "a rule") for text in texts))
    _require(len(found) <= MAX_RULES, f"at most {MAX_RULES} allow and deny rules each are added")
    return found


def labels(given: Mapping[str, str]) -> dict[str, str]:
    _require(len(given) <= MAX_LABELS, f"a sandbox has at most {MAX_LABELS} labels")
    for key, value in given.items():
        _require(_LABEL.fullmatch(key), "a label's name is up to 128 letters, digits and '._/-'")
        requirement = f"the label {key} is one line of at most {MAX_LABEL_TEXT} characters"
        _require(_is_line(value, MAX_LABEL_TEXT), requirement)
    return dict(sorted(given.items()))


def sources(given: Collection[str]) -> tuple[str, ...]:
    _require(len(given) <= MAX_SOURCES, f"a sandbox has at most {MAX_SOURCES} source addresses")
    found = set()
    for text in given:
        try:
            address = ip_address(normalise_host(text.strip()))
        except (BadName, ValueError):
            raise Rejected(f"a source is one IP address, not {text[:80]!r}") from None
        _require(not (address.is_unspecified or address.is_multicast), f"no client is {address}")
        found.add(normalise_host(str(address)))
    return tuple(sorted(found))


def networks(given: Collection[str]) -> list[str]:
    _require(len(given) <= MAX_SOURCES, f"a token has at most {MAX_SOURCES} source ranges")
    try:
        return sorted({str(ip_network(text.strip())) for text in given})
    except ValueError:
        raise Rejected("a token's source is a range of addresses, as in 10.8.0.0/16") from None


def values(given: Mapping[str, str], open_to: Collection[str]) -> dict[str, bytes]:
    """No message repeats a name that is not the policy's: it may be a value in the wrong place."""
    found = {}
    for key, text in sorted(given.items()):
        takes = ", ".join(open_to) or "none"
        _require(key in open_to, f"values are for secrets with `from: api`; the policy has {takes}")
        value = text.removeprefix("\ufeff").strip()
        requirement = f"the value of {key} is one line of 1 to {MAX_SECRET_BYTES} bytes, or PEM"
        lines = value.splitlines() if value.startswith("-----BEGIN ") else [value]
        is_text = all(map(str.isprintable, lines))
        _require(value and is_text and len(value.encode()) <= MAX_SECRET_BYTES, requirement)
        found[key] = value.encode()
    return found


def quota(given: Quota, before: Quota) -> Quota:
    """Apply the limits that are given, and keep the others as they were."""
    changes = {f.name: v for f in fields(given) if (v := getattr(given, f.name)) is not None}
    for what, limit in changes.items():
        amount, seconds = (limit.amount, limit.seconds) if isinstance(limit, Rate) else (limit, 1)
        _require(0 < amount <= _MAX_AMOUNT, f"the quota of {what} is a whole number above zero")
        requirement = f"the quota of {what} counts over 1 ms to {MAX_TTL // DAY} days"
        _require(0.001 <= seconds <= MAX_TTL, requirement)
    return replace(before, **changes)


def raises_quota(new: Quota, old: Quota) -> bool:
    def exceeds(limit: int | Rate, before: int | Rate) -> bool:
        if isinstance(limit, Rate) and isinstance(before, Rate):
            faster = limit.amount * before.seconds > before.amount * limit.seconds
            return faster or limit.amount > before.amount
        return isinstance(limit, int) and isinstance(before, int) and limit > before

    return any(exceeds(getattr(new, f.name), getattr(old, f.name)) for f in fields(old))
