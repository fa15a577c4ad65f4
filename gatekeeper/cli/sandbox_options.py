"""The options of `gatekeeper sandbox`."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gatekeeper.cli.options import Texts, bad_input, option, pairs
from gatekeeper.cli.units import count, rate, seconds, size
from gatekeeper.quota import Quota

if TYPE_CHECKING:
    from gatekeeper.client import Terms


def _flag(metavar: str, text: str) -> Any:
    """Declare an option without a variable, so that those of `serve` do not reach a sandbox."""
    return typer.Option(metavar=metavar, help=text)


Control = Annotated[str, option("control", "HOST:PORT", "The gateway's API; or its URL.")]
ControlCa = Annotated[Path | None, option("control-ca", "FILE", "Roots for an https:// API.")]
Labels = Annotated[Texts, _flag("NAME=VALUE", "A label, which audit events carry.")]
Sources = Annotated[Texts, _flag("ADDRESS", "Know the sandbox by this address, without a token.")]


@dataclass(frozen=True)
class TermsOptions:
    param: Annotated[Texts, _flag("NAME=VALUE", "A parameter of the policy.")] = None
    ttl: Annotated[
        str | None,
        _flag("TIME", "Expire this long from now: 90s, 15m, up to 30d. A new sandbox has 1h."),
    ] = None
    label: Labels = None
    allow: Annotated[
        Texts, _flag("RULE", "Also allow this: a host, or '{host: ..., methods: ...}'.")
    ] = None
    deny: Annotated[Texts, _flag("RULE", "Also deny this.")] = None
    value: Annotated[
        Texts, _flag("NAME", "Hand over your variable NAME, for a `from: api` secret.")
    ] = None
    max_connections: Annotated[
        int | None, _flag("N", "A quota of open connections. A new sandbox has 1000.")
    ] = None
    max_requests: Annotated[str | None, _flag("N/TIME", "A quota of requests, as in 600/m.")] = None
    max_bytes: Annotated[
        str | None, _flag("SIZE/TIME", "A quota of bytes sent, as in 50MB/h or 1GiB/30m.")
    ] = None
    tls: Annotated[bool, typer.Option("--tls", help="Point the variables at the TLS port.")] = False
    trust_dir: Annotated[Path | None, _flag("DIR", "Write the trust and login files here.")] = None
    trust_mount: Annotated[
        Path | None,
        _flag("DIR", "Where the sandbox sees them. Default: --trust-dir, or else /etc/gatekeeper."),
    ] = None

    def terms(self) -> "Terms":
        if not all(name in os.environ for name in self.value or ()):
            # The text is not repeated: it may be the secret itself.
            bad_input("--value takes the name of a variable that is set, never the secret itself")
        found: Terms = {
            "params": pairs(self.param, "--param"),
            "labels": pairs(self.label, "--label"),
            "allow": [*(self.allow or ())],
            "deny": [*(self.deny or ())],
            "values": {name: os.environ[name] for name in self.value or ()},
            "tls": self.tls,
            "quota": Quota(
                self.max_connections,
                rate(self.max_requests, "--max-requests", count, "600/m"),
                rate(self.max_bytes, "--max-bytes", size, "50MB/h"),
            ),
        }
        if self.ttl is not None:
            found["ttl"] = seconds(self.ttl, "--ttl")
        if trust := self.trust_mount or self.trust_dir:
            found["trust_dir"] = str(trust.absolute())
        return found
