"""Turns a URL or a domain in a prompt into an action. It takes only what all parsers read alike."""

import re
from string import punctuation
from urllib.parse import quote

from gatekeeper.exchange.credentials import method_overrides, pairs, plain_key
from gatekeeper.exchange.protocols.strict import Unreadable
from gatekeeper.policy import Invalid, is_address
from gatekeeper.policy.llm import HOSTED
from gatekeeper.policy.names import format_authority, normalise_host, parse_authority

MAX_URL = 16_384

_URL = re.compile(
    r"(https?|gs)://([a-z0-9._:\[\]-]+)(/[^?#]*)?(?:\?([^#]*))?(?:#.*)?", re.ASCII | re.IGNORECASE
).fullmatch
_DOMAIN = re.compile(r"(?:\*?\.)?([\w.-]+)(?:/.*)?", re.ASCII).fullmatch
# These name bytes that the provider already has.
_STORED = re.compile(r"(?i:data:)|files/[\w-]+\Z|\Z", re.ASCII).match
_PORTS = {"http": 80, "https": 443}
_CLOUD_STORAGE = "storage.googleapis.com"


def url_action(method: str, url: str, login: bool, credential_keys: frozenset[bytes]) -> str | None:
    """None if the provider contacts nobody. The query is left out, as it is of every log line."""
    if _STORED(url):
        return None
    parts = _URL(url) if len(url) <= MAX_URL and url.isprintable() else None
    if parts is None:
        raise Unreadable("it has a URL that is not plain http(s)://HOST/PATH, or has a login")
    scheme, authority, path = parts[1].lower(), parts[2], quote(parts[3] or "/", punctuation)
    if scheme == "gs":
        scheme, authority, path = "https", _CLOUD_STORAGE, f"/{authority}{path}"
    try:
        host, port = parse_authority(authority, _PORTS[scheme])
    except Invalid:
        raise Unreadable("it has a URL whose host is not a plain name or address") from None
    fields = list(pairs((parts[4] or "").encode()))
    if any(method_overrides([], fields)):
        raise Unreadable("it has a URL that overrides its method")
    login |= any(value and plain_key(key) in credential_keys for key, value, _ in fields)
    authority = format_authority(host, port).removesuffix(f":{_PORTS[scheme]}")
    return f"{method}{'+login' * login}:{scheme}://{authority}{path}"


def domain_action(tool: str, domain: str) -> str:
    """A domain that is not a plain name limits nothing. A path after it is not relied on."""
    try:
        name = normalise_host(parts[1]) if (parts := _DOMAIN(domain)) else ""
    except Invalid:
        name = ""
    return f"{HOSTED}:{tool}@{name}" if name and not is_address(name) else f"{HOSTED}:{tool}"
