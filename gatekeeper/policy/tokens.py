"""Tells a token from words, in text that must not be repeated if it is one. It is a guess."""

import re

_RANDOM = re.compile(
    # This finds hex, base62 or a UUID.
    r"(?=[A-Za-z]*\d|[a-z]+[A-Z]|[A-Z]+[a-z]|[A-Z]{12})[A-Za-z\d]{12}"
    r"|[a-z]{16}"
    r"|^(?=.{16})(?=.*[a-z\d][A-Z].*[a-z\d][A-Z])"  # This finds base64 that - and _ break up.
)
_CAMEL_CASE = re.compile(r"(?:[A-Z](?=[a-z]{0,2}[aeiouy])[a-z]{3,13}+|My|[ ._-])++")


def looks_like_token(text: str) -> bool:
    return bool(_RANDOM.search(text)) and not _CAMEL_CASE.fullmatch(text)
