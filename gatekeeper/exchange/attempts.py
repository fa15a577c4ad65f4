"""Finds the secrets that a refused request tried to use, so that the log can name them."""

import re
from base64 import b64decode
from contextlib import suppress

from gatekeeper.broker.placeholders import Keyring
from gatekeeper.broker.sealing import Standing
from gatekeeper.exchange.credentials import seals_in, unescape

_BASIC_LOGINS = re.compile(rb"(?i)basic +([a-z0-9+/]+)").findall


def secrets_in_head(keyring: Keyring, head: bytes) -> tuple[str, ...]:
    """Return the names of the secrets whose placeholders or sealed values are in a head.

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
    secrets = [keyring.secret_of(found) for found in keyring.pattern.findall(text)]
    seals = (seal for _, seal in seals_in(keyring, text) if seal)
    secrets += [seal.secret for seal in seals if seal.standing is Standing.OWN]
    return tuple(dict.fromkeys(secret.name for secret in secrets))
