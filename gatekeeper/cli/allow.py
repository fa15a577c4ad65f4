"""`gatekeeper allow`: add a rule to a live `run`."""

from typing import Annotated

import typer

from gatekeeper.cli.live_options import LiveOptions, Pid, as_text, describe_gate, fail
from gatekeeper.cli.options import StateDir, bad_input
from gatekeeper.live_client import LiveError
from gatekeeper.operator_output import say

app = typer.Typer()


@app.command()
def allow(
    rule: Annotated[
        str, typer.Argument(metavar="RULE", help="A host, or '{host: ..., methods: ...}'.")
    ],
    state_dir: StateDir = None,
    pid: Pid = None,
) -> None:
    """Widen a live run, and print the line for its policy."""
    gates = LiveOptions(state_dir, pid).gates()
    try:
        runs = [gate for gate in gates if gate.call("GET", "/v1/gate")["kind"] == "run"] or gates[
            :1
        ]
        if runs[1:]:
            choices = "".join(f"\n  --pid {describe_gate(run)}" for run in runs)
            bad_input(f"several runs are live, so choose one:{choices}")
        line = runs[0].call("POST", "/v1/rules", {"rule": rule})["line"]
    except LiveError as error:
        fail(error)
    say("allowed until this run ends. To keep it, add this under `allow:` in the policy:")
    print(as_text(line))
