"""The caches of parsed requests and responses, each with the reason why its key is complete.

Only `secret_matcher` and `keep_fetched` hold real secret values. They keep them on the sandbox,
which drops them with its policy, and when it is ended. A policy's own caches (`Policy.site`, and
those of a Site) go with that policy. The broker caches parsed AWS logins and client certificates,
and `SecretStore.keep` empties those caches whenever a policy changes. The express parser caches
the shapes of heads, in which `a` or `/` stands for every visible character but the colon.
Small functions whose results depend on their arguments alone are cached where they are defined.

A sandbox chooses the keys, and a head can grow twentyfold when it is parsed. So the caches that
have many or large entries count in `policy.cache_budget`.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import chain
from weakref import WeakValueDictionary

from gatekeeper.broker.placeholders import Keyring
from gatekeeper.exchange.headers import (
    PARSED_IN_REQUESTS,
    ParsedRequestHeaders,
    ParsedResponseHeaders,
    read_content_type,
)
from gatekeeper.exchange.message import Fields, Version, line_finder
from gatekeeper.exchange.offers import OFFER_HEADERS
from gatekeeper.exchange.request_credentials import SUBPROTOCOL_HEADER, RequestCredentials
from gatekeeper.exchange.scrub import SecretMatcher
from gatekeeper.identity import SandboxIdentity
from gatekeeper.policy import Site, parse_authority
from gatekeeper.policy.cache_budget import CacheShare

_ENTRIES = 4096
_WHOLE_HEADS = 256
_SPARE_MATCHERS = 8
_FETCHED = 16
# An entry takes so much, and more for each of its parts, such as a line or a cookie.
_ENTRY_BYTES, _PART_BYTES = 2048, 256

# The credential headers to look for, or None where credentials do not matter.
type Watched = frozenset[bytes] | None


@lru_cache(256)
def request_line_finder(watched: Watched) -> Callable[[Fields], list[bytes]]:
    """The key is complete because every other name in the pattern is a constant."""
    guarded = watched | OFFER_HEADERS | {b"cookie", SUBPROTOCOL_HEADER} if watched else ()
    return line_finder(PARSED_IN_REQUESTS.union(guarded))


def _size(lines: Iterable[bytes]) -> int:
    text = b",".join(lines)
    parts = text.count(b",") + text.count(b";")
    return _ENTRY_BYTES + 4 * len(text) + _PART_BYTES * parts


@lru_cache(_ENTRIES)
def _request_headers_by_lines(version: Version, *lines: bytes) -> ParsedRequestHeaders:
    """The key is complete because parsing sees nothing but the version and these lines."""
    _share.charge(_size(lines))
    return ParsedRequestHeaders(version, *lines)


@lru_cache(_ENTRIES)
def response_headers(version: Version, *lines: bytes) -> ParsedResponseHeaders:
    """Its key is complete likewise. `heads.read_response` keeps out a head that shows a secret."""
    _share.charge(_size(lines))
    return ParsedResponseHeaders(version, *lines)


@lru_cache(_WHOLE_HEADS)
def request_headers(fields: Fields, version: Version, watched: Watched) -> ParsedRequestHeaders:
    """Saves the search too. The key is complete because `fields` and `watched` decide the lines."""
    return _request_headers_by_lines(version, *request_line_finder(watched)(fields))


@lru_cache(_WHOLE_HEADS)
def content_type(fields: Fields) -> bytes:
    """The key is complete because the type is a part of it."""
    return read_content_type(fields)


@lru_cache(_ENTRIES)
def request_credentials(
    keyring: Keyring, site: Site, headers: ParsedRequestHeaders, keeps_foreign: bool, *in_scope: str
) -> RequestCredentials:
    """The key is complete because the keyring, the site and the parsed headers never change, and
    the method and the path count only through the names of the secrets in scope."""
    _share.charge(_size(chain(*headers.lines.values())))
    # An entry keeps its site, even after the policy has let go of it.
    _share.charge(site.rules.cache_bytes + _PART_BYTES * len(in_scope))
    return RequestCredentials(keyring, site, headers, keeps_foreign, *in_scope)


@lru_cache(_ENTRIES)
def host_and_port(authority: bytes, default_port: int | None) -> tuple[str, int]:
    """The key is complete because parsing a name depends on no policy."""
    return parse_authority(authority.decode(), default_port)


# Sandboxes that have the same secrets share a matcher, for as long as one of them keeps it.
_matchers_in_use = WeakValueDictionary[tuple[bytes, ...], SecretMatcher]()


def secret_matcher(sandbox: SandboxIdentity, values: tuple[bytes, ...]) -> SecretMatcher:
    """The key is complete because a matcher is made of the values alone."""
    matcher: SecretMatcher | None = sandbox.matchers.get(values)
    if matcher is None:
        if len(sandbox.matchers) > len(sandbox.keyring.secrets) + _SPARE_MATCHERS:
            sandbox.matchers_share.clear()
        matcher = _matchers_in_use.get(values) or SecretMatcher(values)
        sandbox.matchers_share.charge(matcher.size)
        sandbox.matchers[values] = _matchers_in_use[values] = matcher
    return matcher


def keep_fetched(
    sandbox: SandboxIdentity,
    site: Site,
    credentials: RequestCredentials,
    fetched: object,
    head: Fields,
) -> None:
    """The key is complete because the credentials name the site and the secrets, and the caller
    keeps only values that never change."""
    if len(sandbox.fetched) >= _FETCHED:
        sandbox.fetched_share.clear()
    # An entry keeps the parsed head and the site alive.
    sandbox.fetched_share.charge(_size([head]) + site.rules.cache_bytes)
    sandbox.fetched[credentials] = fetched


def clear() -> None:
    """Lets go of old policies, and of the placeholders of sandboxes that are gone."""
    _share.clear()


def _clear_heads() -> None:
    by_lines = _request_headers_by_lines, response_headers
    for cache in request_credentials, request_headers, content_type, *by_lines:
        cache.cache_clear()


_share = CacheShare(_clear_heads)
