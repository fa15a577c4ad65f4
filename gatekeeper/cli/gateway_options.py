"""The options of `serve` that make it a gateway."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from gatekeeper.cli.options import Texts, bad_input, option
from gatekeeper.cli.units import seconds
from gatekeeper.policy import BadName, parse_authority

if TYPE_CHECKING:
    from gatekeeper.server.settings import GatewaySettings

_TOKEN = "GATEKEEPER_CONTROL_TOKEN"
_PREVIOUS_TOKEN = "GATEKEEPER_CONTROL_TOKEN_PREVIOUS"
_SHORTEST_TOKEN = 16
_SHORTEST_GRACE = 1


def _option(name: str, metavar: str | None, text: str) -> Any:
    return option(name, metavar, f"(gateway) {text}")


@dataclass(frozen=True)
class GatewayOptions:
    policies: Annotated[
        Path | None,
        option("policies", "DIR", "Be a gateway, with a policy for each NAME.yaml here."),
    ] = None
    control: Annotated[
        str | None, _option("control", "ADDRESS:PORT", f"The control API. It needs {_TOKEN}.")
    ] = None
    ceiling: Annotated[
        Path | None, _option("ceiling", "FILE", "A policy that every request must also pass.")
    ] = None
    store: Annotated[
        str | None,
        _option(
            "store",
            "URL",
            "postgresql://... for replicas, or sqlite:////PATH. Default: gateway.db in "
            "the state folder.",
        ),
    ] = None
    store_grace: Annotated[
        str | None,
        _option("store-grace", "TIME", "How long to serve without the store. Default: 30s."),
    ] = None
    listen_tls: Annotated[
        Texts, _option("listen-tls", "ADDRESS:PORT", "Also serve the proxy inside TLS, here.")
    ] = None
    advertise_tls: Annotated[
        str | None, _option("advertise-tls", "HOST:PORT", "Where sandboxes reach --listen-tls.")
    ] = None
    tls_cert: Annotated[
        Path | None,
        _option(
            "tls-cert",
            "FILE",
            "The certificate for --listen-tls, which is read again when it changes. "
            "Default: one from the gate's CA.",
        ),
    ] = None
    tls_key: Annotated[Path | None, _option("tls-key", "FILE", "The key of --tls-cert.")] = None
    control_tls: Annotated[
        bool,
        _option(
            "control-tls",
            None,
            "Serve the API over HTTPS with --tls-cert, which it reads only at the start.",
        ),
    ] = False
    protect: Annotated[
        Texts,
        _option(
            "protect",
            "HOST:PORT",
            "An address that no policy can allow, such as a load balancer in front of the API.",
        ),
    ] = None
    command_sources: Annotated[
        bool,
        _option(
            "command-sources",
            None,
            "Let a secret come from a command, which can read the gateway's own keys.",
        ),
    ] = False

    def settings(self, advertise: str | None) -> "GatewaySettings | None":
        if self.policies is None:
            for name in (name for name, value in asdict(self).items() if value):
                flag = "--" + name.replace("_", "-")
                bad_input(
                    f"{flag} is for a gateway. Name its folder of policies with --policies DIR"
                )
            return None
        from gatekeeper.server.settings import GatewaySettings

        cert, key = self.tls_cert, self.tls_key
        if not (self.control or self.store):
            bad_input(
                "a gateway needs --control ADDRESS:PORT, or the --store of replicas that have one"
            )
        if bool(cert) != bool(key):
            bad_input("--tls-cert and --tls-key go together")
        if self.control_tls and not (self.control and cert):
            bad_input("--control-tls needs --control, --tls-cert and --tls-key")
        if cert and not (self.listen_tls or self.control_tls):
            bad_input("--tls-cert is for --listen-tls or --control-tls; give one of them")
        if self.advertise_tls and not self.listen_tls:
            bad_input("--advertise-tls has no effect without --listen-tls")
        grace = GatewaySettings.store_grace
        if self.store_grace is not None:
            grace = seconds(self.store_grace, "--store-grace")
        if grace < _SHORTEST_GRACE:
            bad_input(f"--store-grace has to be at least {_SHORTEST_GRACE}s")
        try:
            protected = tuple(parse_authority(text.strip(), None) for text in self.protect or ())
        except BadName as error:
            bad_input(f"--protect takes HOST:PORT: {error}")
        rotating = os.environ.get(_PREVIOUS_TOKEN, "").strip()
        return GatewaySettings(
            policies=self.policies,
            token=_token(_TOKEN) if self.control else "",
            previous_token=_token(_PREVIOUS_TOKEN) if self.control and rotating else "",
            ceiling=self.ceiling,
            store=self.store or None,
            store_grace=grace,
            advertise=advertise,
            advertise_tls=self.advertise_tls,
            tls_files=(cert, key) if cert and key else None,
            control_tls=self.control_tls,
            protect=protected,
            command_sources=self.command_sources,
        )


def _token(variable: str) -> str:
    token = os.environ.get(variable, "").strip()
    hint = "Make one with `openssl rand -hex 32`."
    if not (token and token.isascii() and token.isprintable()):
        bad_input(
            f"--control needs the operator's token in {variable}, as one line of ASCII. {hint}"
        )
    # This holds on loopback too, because a sandbox on this machine could guess a short token.
    if len(token) < _SHORTEST_TOKEN:
        bad_input(f"{variable} needs at least {_SHORTEST_TOKEN} characters. {hint}")
    return token
