"""Finds the secrets that a refused request tried to use, so that the log can name them."""

import re
from base64 import b64decode
from contextlib import suppress

from gatekeeper.broker.placeholders import Keyring
from gatekeeper.exchange.credentials import unescape

_BASIC_LOGINS = re.compile(rb"(?i)basic +([a-z0-9+/]+)").findall


def secrets_in_head(keyring: Keyring, head: bytes) -> tuple[str, ...]:
    """Return the names of the secrets whose placeholders stand anywhere in a request's head.

    The head need not be well formed, since it may have been refused for that.
    """
    if not keyring.secrets:
        return ()
    spellings = [head, unescape(head)]
    for login in _BASIC_LOGINS(head):
        with suppress(ValueError):
            spellings.append(b64decode(login + b"=="))
    signers = [secret.name for key_id, secret in keyring.signers.items() if key_id in head]
    return tuple(dict.fromkeys([*secrets_in(keyring, b"\n".join(spellings)), *signers]))


def secrets_in(keyring: Keyring, text: bytes) -> tuple[str, ...]:
    return tuple(
        dict.fromkeys(keyring.secrets[found].name for found in keyring.pattern.findall(text))
    )
