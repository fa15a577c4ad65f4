"""Made-up secrets, and the search for them in places where none may be."""

import base64
import html
import json
import re
import zlib
from contextlib import suppress
from functools import cache
from urllib.parse import quote, quote_plus

# Every gate has these in its environment. ODD_KEY changes under percent and JSON encoding.
SECRETS = {
    "API_KEY": "made-up-7Qw3Zr9Lk2Xv8Bn4Tc6Hy1Jd5Mf0",
    "OTHER_KEY": "made-up-Ue5Gs1Pa8Vo3Ri7Nx2Kb9Wh4Ez6C",
    "ODD_KEY": 'odd/Ab3+Yt6=Fq9&Lm2"Dw5%Sj8',
}
# Mock origins issue these as tokens and cookies. `issued` makes more, which the same search finds.
ISSUED = "Ik4Tn8Qc2Wv6Zb0Hy5Rj9Xe3"
INFLATED_BYTES = 4 * 2**20
_COMPRESSED = b"\x1f", b"\x78"  # gzip and zlib

# What the harness's clients have received since the last sweep, as bytes or bytearrays.
received = []
# The gates that have been started and not yet closed.
gates = set()
# The folders in which real clients have run since the last sweep.
homes = set()
# The keys and passwords of the SSH and PostgreSQL servers that are running.
logins = set()


def issued(number=0, prefix=""):
    return f"{prefix}{ISSUED}{number:04}"


@cache
def spellings(secret):
    raw = secret.encode()
    escaped = json.dumps(secret)[1:-1]
    percent = {quote(secret), quote(secret, safe=""), quote_plus(secret)}
    texts = {
        *(secret, repr(raw)[2:-1], html.escape(secret), raw.hex(), raw.hex().upper()),
        *(escaped, escaped.replace("/", "\\/"), escaped.replace("&", "\\u0026")),
        *percent,
        *(re.sub("%..", lambda escape: escape[0].lower(), text) for text in percent),
    }
    found = {text.encode() for text in texts}
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        # At each alignment, without the groups that depend on the bytes around it.
        found.update(encode(bytes(shift) + raw)[4:-4] for shift in range(3))
    return found - {b""}


def assert_clean(data, where, secrets=None):
    texts = [data]
    if data.startswith(_COMPRESSED):  # whole or cut off
        with suppress(zlib.error):
            texts.append(zlib.decompressobj(47).decompress(data, INFLATED_BYTES))
    for secret in (ISSUED, *(SECRETS.values() if secrets is None else secrets)):
        for spelling in spellings(secret):
            for text in texts:
                if (at := text.find(spelling)) >= 0:
                    around = bytes(text[max(0, at - 80) : at + 120])
                    raise AssertionError(f"a secret shows in {where}: {around!r}")


class RepeatedSearch:
    """assert_clean for a file that grows, which skips what it has already found clean."""

    def __init__(self):
        self._clean, self._secrets = b"", set()

    def assert_clean(self, data, where, secrets):
        if not data.startswith(self._clean) or data.startswith(_COMPRESSED):
            self._secrets = set()
        secrets = {ISSUED, *secrets}
        if new := secrets - self._secrets:
            assert_clean(data, where, new)
        if known := secrets & self._secrets:
            longest = max(len(spelling) for secret in known for spelling in spellings(secret))
            assert_clean(data[max(0, len(self._clean) - longest) :], where, known)
        self._clean, self._secrets = data, secrets


def sweep_received(secrets=None):
    seen, received[:] = received[:], []
    for data in seen:
        assert_clean(data, "what a client received", secrets)


def sweep_homes(secrets=None):
    while homes:
        for file in homes.pop().rglob("*"):
            if file.is_file() and not file.is_symlink():
                assert_clean(file.read_bytes(), f"{file}, which a client saved", secrets)
