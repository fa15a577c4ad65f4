"""`gatekeeper env`: a sandbox's variables."""

import os
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from gatekeeper.cli.gate_options import DEFAULT_LISTEN, Advertise, UpstreamCa
from gatekeeper.cli.options import FORMAT, StateDir, grouped, option, refusing
from gatekeeper.cli.policy_options import PolicyOptions

app = typer.Typer()


@app.command()
@grouped
def env(
    rules: PolicyOptions,
    listen: Annotated[str, option("listen", "ADDRESS:PORT", "As given to serve.")] = DEFAULT_LISTEN,
    advertise: Advertise = None,
    state_dir: StateDir = None,
    upstream_ca: UpstreamCa = None,
    trust_mount: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Where the sandbox sees STATE_DIR/trust, if not at the same path."
        ),
    ] = None,
    output: Annotated[Literal["sh", "dotenv", "json"], FORMAT] = "sh",
) -> None:
    """Print a sandbox's variables: proxy, trust and placeholders. Needs no secret's value."""
    from gatekeeper import environment, state
    from gatekeeper.environment.settings_files import settings_variables

    loaded = rules.load()
    with refusing(environment.ExportError, state.StateError):
        folder = state.state_dir(state_dir)
        trust = folder / "trust"
        seen_at = (trust_mount or trust).absolute()
        found = settings_variables(seen_at) | environment.variables(
            loaded,
            environment.placeholders_for(loaded, folder),
            advertise or listen,
            seen_at,
        )
        text = environment.render(found, environment.VariableFormat(output))
        environment.write_trust(
            trust, state=folder, extra_roots=upstream_ca, policy=loaded, seen_at=seen_at
        )
    sys.stdout.buffer.write(os.fsencode(text))
