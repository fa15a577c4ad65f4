"""`gatekeeper approvals`: list and answer the requests that wait for a person."""

from typing import Annotated, Literal

import typer

from gatekeeper.cli.live_options import LiveOptions, as_text, describe_entry, describe_gate, fail
from gatekeeper.cli.options import Format, Output, bad_input, grouped, print_json
from gatekeeper.cli.parsing import Commands
from gatekeeper.cli.units import seconds
from gatekeeper.live_client import LiveError

commands = typer.Typer(
    cls=Commands, no_args_is_help=True, help="List and answer the requests that wait for you."
)
app = typer.Typer()
app.add_typer(commands, name="approvals")

Id = Annotated[str, typer.Argument(metavar="ID", help="As `approvals list` shows it.")]
Scope = Annotated[
    Literal["request", "path", "host"],
    typer.Option("--for", help="How much the answer covers, for that sandbox."),
]
Ttl = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="How long it lasts, as in 15m. Default: the sandbox's life."),
]


@commands.command("list")
@grouped
def list_entries(
    answered_too: Annotated[
        bool, typer.Option("--all", help="Also show the answers that are in force.")
    ] = False,
    *,
    live: LiveOptions,
    output: Output = Format.TEXT,
) -> None:
    """Show the requests that have no answer yet."""
    gates, path = live.gates(), "/v1/approvals" + "?all=true" * answered_too
    try:
        found = [(entry, gate) for gate in gates for entry in gate.call("GET", path)]
        if output is Format.JSON:
            print_json([entry for entry, _ in found])
            return
        texts = [describe_entry(e, describe_gate(g) if gates[1:] else None) for e, g in found]
    except LiveError as error:
        fail(error)
    print("\n\n".join(texts) or "No request is waiting.")


@commands.command()
@grouped
def allow(entry: Id, scope: Scope = "request", ttl: Ttl = None, *, live: LiveOptions) -> None:
    """Let one request through, or with --for, more like it."""
    _answer(live, entry, "allow", scope, ttl)


@commands.command()
@grouped
def deny(
    entry: Id,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Tell the agent why.")] = None,
    scope: Scope = "request",
    ttl: Ttl = None,
    *,
    live: LiveOptions,
) -> None:
    """Refuse a request, or withdraw an approval."""
    _answer(live, entry, "deny", scope, ttl, reason)


def _answer(
    live: LiveOptions, entry: str, verb: str, scope: str, ttl: str | None, reason: str | None = None
) -> None:
    entry = entry.strip().lower()
    if not (entry.isascii() and entry.isalnum()):
        bad_input("an id has only letters and digits, as `gatekeeper approvals list` shows it")
    body = {"for": scope, "ttl": None if ttl is None else seconds(ttl, "--ttl"), "reason": reason}
    gates = live.gates()
    for gate in gates:
        try:
            answered = gate.call("POST", f"/v1/approvals/{entry}/{verb}", body)
        except LiveError as error:
            if error.status != 404 or gate is gates[-1]:
                fail(error)
        else:
            print(describe_entry(answered))
            if verb == "allow" and scope != "request" and answered["fix"]:
                print(f"To keep allowing it, add under `allow:`  - {as_text(answered['fix'])}")
            return
