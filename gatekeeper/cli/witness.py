"""`gatekeeper witness`."""

import json
import textwrap
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from gatekeeper.cli.options import Format, Output, StateDir, Texts, pairs, refusing
from gatekeeper.operator_output import say

app = typer.Typer()

_STEPS = """\
1. Save this as witness.yaml, and give it to the gate or include it in your policy:

{policy}
2. Start the gate. Leave out --resolver if {zone} is delegated to this machine.

     {serve}

3. In the sandbox, with the variables of `gatekeeper env`:

     {verify}
"""


@app.command()
def witness(
    address: Annotated[
        list[str],
        typer.Option(metavar="IP", help="Where the gate reaches this machine: IPv4, IPv6 or both."),
    ],
    zone: Annotated[
        str, typer.Option(metavar="NAME", help="Every name in this DNS zone is the witness.")
    ] = "witness.test",
    bind: Annotated[
        Texts,
        typer.Option(metavar="IP", help="Listen here instead, when --address is behind NAT."),
    ] = None,
    port: Annotated[
        Texts,
        typer.Option(
            metavar="NAME=PORT", help="https=443, http=80, dns=53, other=8022. 0 picks a free one."
        ),
    ] = None,
    certificate: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Your own chain for *.ZONE and its key, in one PEM file."
        ),
    ] = None,
    state_dir: StateDir = None,
    output: Output = Format.TEXT,
) -> None:
    """Record, outside the gate, which of verify's probes arrive."""
    from gatekeeper import state
    from gatekeeper.verify.witness.files import prepare, setup
    from gatekeeper.verify.witness.server import Witness
    from gatekeeper.verify.witness_config import Arrival, InputError, parse_ports

    def show(arrival: Arrival, peer: str) -> None:
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        line = f"{now} {arrival.nonce} {arrival.channel} from {peer} on the {arrival.listener} port"
        if output is Format.JSON:
            line = json.dumps({"time": now, "peer": peer, **arrival._asdict()})
        # Each connection has its own thread, so a line must be one write.
        print(line + "\n", end="", flush=True)

    with refusing(InputError):
        ports = parse_ports(pairs(port, "--port"))
        files = prepare(state.state_dir(state_dir) / "witness", zone, address, ports)
        server = Witness(files.config, certificate or files.certificate, bind or (), show)
    steps = setup(server.config, None if certificate else files.ca)
    if output is Format.JSON:
        print(json.dumps(steps), flush=True)
    else:
        steps["policy"] = textwrap.indent(steps["policy"], " " * 5)
        print(_STEPS.format(zone=server.config.zone, **steps), flush=True)
    with server, suppress(KeyboardInterrupt):
        say("witness ready")
        server.wait()
