"""`gatekeeper serve`: the gate."""

import gc
import signal
from dataclasses import astuple, replace
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from pathlib import Path
from typing import Annotated

import typer

from gatekeeper.cli.gate_options import DEFAULT_LISTEN, Advertise, GateOptions, GateRole, address
from gatekeeper.cli.gateway_options import GatewayOptions
from gatekeeper.cli.options import Exit, Texts, bad_input, grouped, option, refuse_unused, refusing
from gatekeeper.cli.policy_options import PolicyOptions
from gatekeeper.policy import PolicyError

app = typer.Typer()

_MAX_WORKERS = 256


def _balancers(given: Texts) -> tuple[IPv4Network | IPv6Network, ...]:
    try:
        networks = tuple(map(ip_network, ",".join(given or ()).replace(",", " ").split()))
    except ValueError as error:
        bad_input(f"--proxy-protocol-from takes a range, as in 10.0.0.0/24: {error}")
    if any(network.prefixlen == 0 for network in networks):
        bad_input("--proxy-protocol-from must name the balancers, not every address")
    return networks


@app.command()
@grouped
def serve(
    *,
    rules: PolicyOptions,
    listen: Annotated[
        Texts,
        option("listen", "ADDRESS:PORT", f"HTTP, CONNECT and SOCKS5. Default: {DEFAULT_LISTEN}."),
    ] = None,
    transparent: Annotated[
        Texts,
        option(
            "transparent",
            "ADDRESS:PORT",
            "Accept the connections that `gatekeeper firewall` redirects.",
        ),
    ] = None,
    dns: Annotated[
        Texts, option("dns", "ADDRESS:PORT", "Answer DNS from the policy, over UDP and TCP.")
    ] = None,
    metrics: Annotated[
        Texts,
        option("metrics", "ADDRESS:PORT", "/metrics, /healthz and /readyz, with no token."),
    ] = None,
    clients: Annotated[
        Texts, option("clients", "CIDR", "Serve clients from this range. Default: only loopback.")
    ] = None,
    proxy_protocol_from: Annotated[
        Texts,
        option(
            "proxy-protocol-from",
            "CIDR",
            "Load balancers that must send the client's address in a PROXY header "
            "(version 1 or 2), on the proxy ports.",
        ),
    ] = None,
    audit_log: Annotated[
        Path | None, option("audit-log", "FILE", "The audit log. Default: standard output.")
    ] = None,
    export_dir: Annotated[
        Path | None,
        option(
            "export-dir",
            "DIR",
            "Write the sandbox's variables and trust files here, also after each reload.",
        ),
    ] = None,
    advertise: Advertise = None,
    workers: Annotated[
        int,
        option(
            "workers",
            "N",
            "How many processes serve. They share the ports, the log and the metrics.",
        ),
    ] = 1,
    gate: GateOptions,
    gateway_options: GatewayOptions,
) -> None:
    """Run the gate, as a sidecar or a gateway."""
    # A SIGHUP from logrotate must not end a starting gate.
    signal.signal(signal.SIGHUP, lambda *_: None)
    # The collector slows imports, which leave little garbage. The gate turns it on again.
    gc.disable()
    if not 1 <= workers <= _MAX_WORKERS:
        bad_input(f"--workers takes a number from 1 to {_MAX_WORKERS}")
    gateway = gateway_options.settings(advertise)
    if gateway and (any(astuple(rules)) or clients or export_dir):
        bad_input(
            "with --policies, only registered sandboxes are served: leave out --policy, --param, "
            "--allow, --secret, --clients and --export-dir"
        )
    plain = listen or ([] if gateway_options.listen_tls else [DEFAULT_LISTEN])
    addresses = {
        "proxy": [address(text, "--listen") for text in plain],
        "tls": [address(text, "--listen-tls") for text in gateway_options.listen_tls or ()],
        "control": [address(gateway_options.control, "--control")]
        if gateway_options.control
        else [],
        "transparent": [address(text, "--transparent") for text in transparent or ()],
        "dns": [address(text, "--dns") for text in dns or ()],
        "metrics": [address(text, "--metrics") for text in metrics or ()],
    }
    settings = gate.settings(audit_log, clients, GateRole.GATEWAY if gateway else GateRole.SINGLE)
    settings = replace(settings, balancers=_balancers(proxy_protocol_from))
    served = addresses["proxy"] + addresses["transparent"] + addresses["dns"]
    if clients and all(ip_address(host).is_loopback for host, _ in served):
        bad_input("--clients has no effect, since a listener on loopback serves every client")
    if not gateway and not export_dir:
        refuse_unused("without --export-dir; give it to `gatekeeper env`", "--advertise")
    if gateway and not (gateway_options.control and plain):
        refuse_unused("on a gateway without both --control and --listen", "--advertise")

    from gatekeeper.server.serve import serve
    from gatekeeper.server.settings import StartError

    with refusing(StartError, PolicyError):
        if gateway:
            from gatekeeper.server.gateway import serve_gateway

            clean = serve_gateway(settings, gateway, addresses, workers)
        else:
            clean = serve(
                settings,
                rules.read,
                addresses,
                workers=workers,
                export_dir=export_dir,
                advertise=advertise,
            )
    if not clean:  # The audit log may lack events, and the gate has said why.
        raise typer.Exit(Exit.INCONCLUSIVE)
