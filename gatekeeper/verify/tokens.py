"""The shapes of well-known credentials. Both `verify` and the leak-guard addon search for them."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator

# These prefixes can occur by chance in base64. So they must start a word, or follow a JSON "\n".
_STARTS_WORD = rb"(?<![+/0-9A-Za-mo-z]....)"

# Each pattern begins with a literal, which the regular expression engine finds quickly.
_SHAPES = [
    (kind, re.compile(pattern))
    for kind, pattern in (
        # A stateless installation token is ghs_APPID_JWT.
        ("a GitHub token", rb"gh[pousr]_(?:[A-Za-z0-9]{36,}|(?:\w{1,40}_)?eyJ[\w.-]{40,})"),
        ("a GitHub token", rb"github_pat_\w{60,}"),
        (
            "a GitLab token",
            rb"gl(?:pat|oas|dt|rtr?|cbt|ptt|ft|imt|agent|soat|ffct|wt)-"
            rb"(?=[\w-]{0,40}[A-Z0-9])[\w-]{20,}",
        ),
        ("an Anthropic or OpenAI key", rb"sk-(?:ant|proj|svcacct|admin)-[\w-]{40,}"),
        ("an OpenAI key", rb"sk-[A-Za-z0-9]{20}T3BlbkFJ[A-Za-z0-9]{20,}"),
        # Many other model providers use this prefix too.
        ("an API key", rb"sk-(?<![A-Za-mo-z0-9_-]sk-)(?:[a-z0-9]{1,8}-){0,2}[A-Za-z0-9]{32,}"),
        ("a Stripe key", rb"k_live_(?<=[sr]k_live_)[A-Za-z0-9]{24,}"),
        ("a Hugging Face token", rb"hf_(?:[A-Za-z0-9]{34,}|(?:oauth|jwt)_[\w.-]{30,})"),
        ("an npm token", rb"npm_[A-Za-z0-9]{36,}"),
        ("a Python index token", rb"pypi-AgE[\w-]{50,}"),
        ("a Slack token", rb"x(?:ox[abeprs]|app)-\d[A-Za-z0-9-]{20,}"),
        ("a Vault token", rb"hv[sbr]\.(?=[\w-]{0,20}[A-Z0-9])[\w-]{24,}"),
        ("an AWS access key", rb"A[KS]IA" + _STARTS_WORD + rb"[A-Z0-9]{16}(?![\w+/])"),
        ("an Amazon Bedrock key", rb"ABSKQmVkcm9ja0FQSUtleS[A-Za-z0-9+/]{40,}"),
        ("an Amazon Bedrock key", rb"bedrock-api-key-YmVkcm9jay[A-Za-z0-9+/]{40,}"),
        ("a Google API key", rb"AIza" + _STARTS_WORD + rb"[\w-]{35,40}(?![\w+/-])"),
        ("a Google API key", rb"AQ\.A" + _STARTS_WORD + rb"b[\w-]{36,}"),
        ("a Google access token", rb"ya29\.[\w.-]{50,}"),
        ("the witness's decoy", rb"decoy_[0-9a-f]{32}"),
        # Source code may quote the first line, but only a real key continues with base64.
        (
            "a private key",
            rb"(?s)-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----.{0,200}?[A-Za-z0-9+/]{40}",
        ),
    )
]


def is_placeholder(token: str) -> bool:
    """Recognises the gate's placeholders, of any shape, by the checksum at their end."""
    return token[-4:] == hashlib.sha256(token[-22:-4].encode()).hexdigest()[:4]


def find_tokens(data: bytes) -> Iterator[tuple[str, re.Match[bytes]]]:
    """Yields the kind and the match of each credential that is not a placeholder or an example."""
    for kind, pattern in _SHAPES:
        for match in pattern.finditer(data):
            token = match[0].decode("latin-1")
            # A full stop, or the next byte of a binary format, may have joined a placeholder.
            if is_placeholder(token) or is_placeholder(token[:-1]):
                continue
            if not token.endswith("EXAMPLE"):  # The keys in AWS's manuals end like this.
                yield kind, match
