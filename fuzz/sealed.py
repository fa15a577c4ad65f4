"""What sealing reads: sealed values, cookies, token requests and token responses."""

import gzip
import json
from contextlib import suppress

from fuzz.pieces import SANDBOX, SECRET, Target, pieces
from gatekeeper.broker.sealing import Seal, Standing, sealed_values
from gatekeeper.exchange.cookies import open_cookies, seal_cookies
from gatekeeper.exchange.message import ResponseHead, find_control, pack, unpack
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.exchange.token_requests import login_values
from gatekeeper.exchange.token_responses import OAUTH_FIELDS, TokenExpectation, TokenResponse

SEALER = SANDBOX.keyring.sealer
SEAL = Seal(SANDBOX.policy.secrets["KEY"], Standing.OWN, b"")
SEALED = SEALER.seal(SEAL, SECRET)


def values_and_cookies(data):
    """Only what was sealed opens, and any value comes back as it was."""
    text = data.replace(b"$S", SEALED)
    assert SEALER.open(text) is None or text == SEALED
    login_values(text)
    if not data or find_control(data):
        return
    sealed = SEALER.seal(SEAL, data)
    assert [*sealed_values(b"Bearer " + sealed)] == [sealed]
    assert SEALER.open(sealed) == (SEAL, data)
    line = data.replace(b"$S", SECRET)
    ((_, after),) = unpack(seal_cookies(pack([(b"Set-Cookie", line)]), lambda *_: b"sealed"))
    name, equals, value = after.partition(b";")[0].partition(b"=")
    assert (value if equals else name).strip(b" \t") in (b"", b'""', b"sealed")
    assert unpack(open_cookies(pack([(b"Cookie", text)]), {}, False)) == []


def token_responses(data):
    """Whatever a JSON parser finds in a token's field is sealed."""
    for expectation in TokenExpectation:
        for is_compressed in (False, True):
            head = ResponseHead(200, b"OK", "1.1", pack([]), len(data))
            held = TokenResponse(head, is_compressed, expectation, OAUTH_FIELDS, lambda *_: b"x")
            parts = pieces(gzip.compress(data) if is_compressed else data)
            try:
                *_, body = [*(held.feed(part, False) for part in parts), held.feed(b"", True)]
            except Refusal:
                continue
            with suppress(ValueError, RecursionError):
                document = json.loads(gzip.decompress(body) if is_compressed else body)
                token = document.get("access_token") if isinstance(document, dict) else None
                is_plain = expectation is TokenExpectation.CERTAIN or b'"access_token"' in data
                assert not (is_plain and isinstance(token, str)) or token in ("", "x")


TARGETS = {
    "sealed": Target(
        values_and_cookies, [b"$S", b"sid = $S; Path=/", b"a=1&password=2", b"eyJa.b.$S"]
    ),
    "tokens": Target(
        token_responses,
        [b'{"access_token": "a", "id_token": ["b"], "n": 1}', b"access_token=a%2B&scope=b"],
    ),
}
