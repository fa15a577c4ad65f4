"""A placeholder's shape: fixed text, and slots that are filled at random."""

import re
import string
from math import log2

from gatekeeper.policy.errors import Invalid

MAX_LENGTH = 1024
# A key may have these marks. None of them ends a value in a header, a cookie or a JSON string.
MARKS = "_.-:/+=~|@$!*"
KEY_CHARACTER = f"[A-Za-z0-9{re.escape(MARKS)}]"
HEX = "0123456789abcdef"

_ALPHABETS = {
    "letters": string.ascii_letters + string.digits,
    "lower": string.ascii_lowercase + string.digits,
    "upper": string.ascii_uppercase + string.digits,
    "hex": HEX,
    "digits": string.digits,
}
_PIECE = re.compile(rf"\{{({'|'.join(_ALPHABETS)}):([0-9]{{1,4}})\}}|\{{uuid\}}|{KEY_CHARACTER}")
# This is version 4 of RFC 9562.
_UUID = [{"x": HEX, "y": "89ab"}.get(c, c) for c in "xxxxxxxx-xxxx-4xxx-yxxx-xxxxxxxxxxxx"]
_LEAST_BITS = 120  # A UUID has 122. The placeholder's checksum may take up to 24 of them.


def alphabets(shape: str) -> list[str]:
    """Returns the characters that may stand at each place."""
    found: list[str] = []
    for piece in _PIECE.finditer(shape):
        if piece[1]:
            found += [_ALPHABETS[piece[1]]] * int(piece[2])
        else:
            found += _UUID if piece[0] == "{uuid}" else [piece[0]]
        if len(found) > MAX_LENGTH:
            raise Invalid(f"a placeholder has at most {MAX_LENGTH} characters")
    return found


def parse_shape(text: str) -> str:
    if _PIECE.sub("", text):
        slots = ", ".join(f"{{{name}:N}}" for name in _ALPHABETS)
        raise Invalid("this is not a shape", f"Use letters, digits, {MARKS}, {slots} and {{uuid}}.")
    if sum(log2(len(each)) for each in alphabets(text)) < _LEAST_BITS:
        fix = f"Its slots need {_LEAST_BITS} bits, as in {{hex:30}} or {{letters:21}}."
        raise Invalid("a placeholder of this shape could be guessed", fix)
    return text
