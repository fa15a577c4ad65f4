"""Recognises a request for a token, and the fields with which a request logs in."""

import re

from gatekeeper.broker.placeholders import Keyring
from gatekeeper.broker.sealing import MARK
from gatekeeper.exchange.bodies import FormField, Span, json_fields
from gatekeeper.exchange.credentials import plain_key, unescape
from gatekeeper.policy.paths import Reading, readings

# A grant rests on one of these (RFC 6749, 7523, 8628 and 8693).
_GRANT_FIELDS = frozenset(
    "refresh_token code device_code password assertion subject_token actor_token".split()
)
# These decide the account only for this grant. A public client's "secret" is in its code.
_CLIENT_FIELDS = frozenset(("client_secret", "client_assertion"))
_CLIENT_GRANT = b"client_credentials"
# A sealed value is opened in these. RFC 7009 revokes what is in `token`.
_OPENED_FIELDS = frozenset(("refresh_token", "subject_token", "actor_token", "token"))
_READ_FIELDS = _GRANT_FIELDS | _CLIENT_FIELDS | _OPENED_FIELDS | {"grant_type"}
# A container registry's client sends only these to get a token.
REGISTRY_KEYS = frozenset((b"service", b"scope", b"account", b"client_id", b"offline_token"))

_TOKEN_NAMES = frozenset(
    "token access_token accesstoken access-token token.oauth2 auth refresh revoke".split()
)
_ENDINGS = (*_TOKEN_NAMES, "/", ".")
_FIELD = re.compile(
    rb'"([\w.-]{1,64})"\s{0,64}:\s{0,64}"([^"]*+)'  # JSON
    rb'|name="?([^"\r]{1,64})"?\r\n(?:[^\r]{1,256}\r\n){0,4}\r\n([^\r]*+)'  # A multipart form
    rb"|(?:\A|[&;?])([\w.%+\[\]-]{1,128}+)=([^&;]*+)"  # A form or a query
).finditer
LOGIN_NAMES = rb"code|device_code|ticket|token|samlresponse"
LOGIN_ENDINGS = (
    rb"pass(word|wd|code)?|pwd|secret|assertion|(refresh|subject|access|auth)_?token|api_?key"
)
_is_login_name = re.compile(rb"(\A(%b)|%b)\Z" % (LOGIN_NAMES, LOGIN_ENDINGS)).search
_ESCAPED_LETTER = re.compile(rb"\\u00([4-7][0-9a-fA-F])")
names_a_grant = re.compile(rb'(?:\A|[?&])grant_type=|"grant_type"\s*:\s*"').search


def is_token_path(path: str) -> bool:
    """Issuers give the last segment of their token endpoint one of a few names."""
    # These tests rule out most paths at a fraction of the cost.
    if "%" in path or ";" in path or "\\" in path or path.lower().endswith(_ENDINGS):
        return bool(token_readings(path))
    return False


def token_readings(path: str) -> list[Reading]:
    """Returns the ways in which an origin could read the path as a token endpoint's."""
    if (found := readings(path)) is None:
        return [["token"]]
    trimmed = ([segment.lower() for segment in each if segment] for each in found)
    return [each for each in trimmed if each and each[-1] in _TOKEN_NAMES]


def grant_fields(
    body: bytes, content_type: bytes, form: list[FormField], keyring: Keyring
) -> list[tuple[str, str, bytes, Span | None]]:
    """Returns the credentials in a token request's body: their kind, name, value and span."""
    named = ((plain_key(key).decode("latin-1"), value, span) for key, value, span in form)
    found = [("form", *field) for field in named if field[0] in _READ_FIELDS]
    found += [
        ("json", *field) for field in json_fields(body, content_type, keyring, {*_READ_FIELDS})
    ]
    grants = {value for _, name, value, _ in found if name == "grant_type"}
    judged = _GRANT_FIELDS if grants else frozenset()
    if _CLIENT_GRANT in grants:
        judged |= _CLIENT_FIELDS
    return [
        (kind, name, value, span)
        for kind, name, value, span in found
        if name in judged or (name in _OPENED_FIELDS and MARK in value)
    ]


def named_values(text: bytes) -> list[tuple[bytes, bytes]]:
    """Returns what looks like the fields of a query or a body, whatever its type."""
    found = (
        (each[1] or each[3] or each[5], each[2] or each[4] or each[6]) for each in _FIELD(text)
    )
    return [(unescape(name).lower(), value) for name, value in found if value]


def login_values(text: bytes) -> list[bytes]:
    """Returns the values that could log in to an account."""
    text = _ESCAPED_LETTER.sub(lambda found: b"%c" % int(found[1], 16), text.replace(b"\0", b""))
    fields = named_values(text)
    grants = {value for name, value in fields if name == b"grant_type"}
    if grants and _CLIENT_GRANT not in grants:
        fields = [field for field in fields if field[0].decode("latin-1") not in _CLIENT_FIELDS]
    return [value for name, value in fields if _is_login_name(plain_key(name.replace(b"]", b"")))]
