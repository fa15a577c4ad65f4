"""`gatekeeper console`: see and steer live sandboxes in a browser."""

import errno
from contextlib import suppress
from functools import partial
from typing import Annotated

import typer

from gatekeeper.cli.live_options import LiveOptions, fail
from gatekeeper.cli.options import bad_input, grouped
from gatekeeper.live_client import LiveError, find_gates
from gatekeeper.operator_output import say
from gatekeeper.state import state_dir

app = typer.Typer()


@app.command()
@grouped
def console(
    live: LiveOptions,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="Listen here. 0 picks a free port.")
    ] = 0,
) -> None:
    """Answer requests and follow traffic in a browser."""
    from gatekeeper.policy.reserved import CONSOLE_ADDRESS
    from gatekeeper.webconsole.gates import Gates
    from gatekeeper.webconsole.history import GatewayHistory
    from gatekeeper.webconsole.server import ConsoleServer

    # A wrong PID, address or token shows at once, but a local gate may start later.
    named = live.gates() if live.pid is not None or live.gateway else []
    try:
        kinds = [gate.call("GET", "/v1/gate")["kind"] for gate in named]
    except LiveError as error:
        fail(error)
    gates = Gates(named.copy if named else partial(find_gates, state_dir(live.state_dir)))
    try:
        server = ConsoleServer(port, gates, GatewayHistory(*named) if "gateway" in kinds else None)
    except OSError as error:
        missing = error.errno == errno.EADDRNOTAVAIL
        hint = f". Add that address: sudo ifconfig lo0 alias {CONSOLE_ADDRESS}" * missing
        bad_input(f"cannot listen on {CONSOLE_ADDRESS}:{port}: {error.strerror}{hint}")
    with server, suppress(KeyboardInterrupt):
        say("open this link. Whoever has it can approve requests. Ctrl-C stops the console")
        print(server.link, flush=True)
        server.serve_forever()
