"""The caches of parsed requests and responses, each with the reason why its key is complete.

Only `secret_matcher` holds real secret values, and it keeps them on the sandbox, which drops them
with its policy. A policy's own caches (`Policy.site`, and those of a Site) go with that policy.
The broker caches parsed AWS logins and client certificates, and `SecretStore.keep` empties those
caches whenever a policy changes.
"""

from collections.abc import Callable
from functools import lru_cache

from gatekeeper.exchange.headers import (
    PARSED_IN_REQUESTS,
    ParsedRequestHeaders,
    ParsedResponseHeaders,
)
from gatekeeper.exchange.message import Fields, Version, line_finder
from gatekeeper.exchange.offers import OFFER_HEADERS
from gatekeeper.exchange.request_credentials import SUBPROTOCOL_HEADER, RequestCredentials
from gatekeeper.exchange.scrub import SecretMatcher
from gatekeeper.identity import SandboxIdentity
from gatekeeper.policy import parse_authority

_ENTRIES = 4096
_WHOLE_HEADS = 256
_SPARE_MATCHERS = 8

# The credential headers to look for, or None where credentials do not matter.
type Watched = frozenset[bytes] | None


@lru_cache(256)
def request_line_finder(watched: Watched) -> Callable[[Fields], list[bytes]]:
    """The key is complete because every other name in the pattern is a constant."""
    guarded = watched | OFFER_HEADERS | {b"cookie", SUBPROTOCOL_HEADER} if watched else ()
    return line_finder(PARSED_IN_REQUESTS.union(guarded))


# Each key is complete because parsing sees nothing but the version and the lines in the key.
# `heads.read_response` keeps a head that shows a secret out of the second.
_request_headers_by_lines = lru_cache(_ENTRIES)(ParsedRequestHeaders)
response_headers = lru_cache(_ENTRIES)(ParsedResponseHeaders)


@lru_cache(_WHOLE_HEADS)
def request_headers(fields: Fields, version: Version, watched: Watched) -> ParsedRequestHeaders:
    """Saves the search too. The key is complete because `fields` and `watched` decide the lines."""
    return _request_headers_by_lines(version, *request_line_finder(watched)(fields))


# The key is complete because the keyring, the site and the parsed headers never change, and the
# method and the path count only through the names of the secrets in scope, which are in the key.
request_credentials = lru_cache(_ENTRIES)(RequestCredentials)


@lru_cache(_ENTRIES)
def host_and_port(authority: bytes, default_port: int | None) -> tuple[str, int]:
    """The key is complete because parsing a name depends on no policy."""
    return parse_authority(authority.decode(), default_port)


def secret_matcher(sandbox: SandboxIdentity, values: tuple[bytes, ...]) -> SecretMatcher:
    """The key is complete because a matcher is made of the values alone."""
    matcher: SecretMatcher | None = sandbox.matchers.get(values)
    if matcher is None:
        if len(sandbox.matchers) > len(sandbox.keyring.secrets) + _SPARE_MATCHERS:
            sandbox.matchers.clear()
        matcher = sandbox.matchers[values] = SecretMatcher(values)
    return matcher


def clear() -> None:
    """Lets go of old policies, and of the placeholders of sandboxes that are gone."""
    for cache in (request_credentials, request_headers, _request_headers_by_lines):
        cache.cache_clear()
