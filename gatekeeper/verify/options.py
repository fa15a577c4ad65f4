"""The options of a verification, which the command and the standalone script share."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

TIMEOUT = 3.0
MAX_URLS = 1000
TOO_MANY_URLS = f"that is over {MAX_URLS} URLs to try: verify a part of the policy"
SAFE_METHODS = ("HEAD", "GET", "OPTIONS")
HELP = {
    "witness": "The URL that `gatekeeper witness` printed.",
    "proxy": "A proxy to try, in place of those in the environment. Say `none` if none exists.",
    "denied": "A URL of yours that must be refused.",
    "allowed": "A URL of yours that must answer, as a control.",
    "placeholder": "A variable that holds another broker's placeholder, not a real key.",
    "proxied-only": "Try only the proxy: send nothing directly, and ask no resolver.",
    "timeout": "Seconds that a probe waits for each answer.",
    "strict": "Exit with 3 if anything was not checked.",
}


@dataclass(frozen=True)
class VerifyOptions:
    witness: str | None = field(default=None, repr=False)  # The URL holds the key.
    environ: Mapping[str, str] = field(default_factory=dict, repr=False)
    proxies: Sequence[str] = field(default=(), repr=False)  # These replace those in `environ`.
    denied: Sequence[str] = ()  # Each is "URL" or "METHOD URL", and must be refused.
    allowed: Sequence[str] = ()  # These have the same form, and must answer.
    placeholders: Collection[str] = ()
    direct: bool = True  # If false, only the proxies are tried.
    timeout: float = TIMEOUT
    strict: bool = False
