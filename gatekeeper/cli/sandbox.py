"""`gatekeeper sandbox`: the sandboxes of a gateway."""

import os
import sys
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gatekeeper.cli.control_client import TIME, as_json, calling, table
from gatekeeper.cli.options import Exit, Format, Output, Texts, bad_input, grouped, pairs, refusing
from gatekeeper.cli.sandbox_options import Control, ControlCa, Labels, Sources, TermsOptions
from gatekeeper.quota import Rate

if TYPE_CHECKING:
    from gatekeeper.client import Client, Grant, Sandbox
    from gatekeeper.control.messages import Affected

app = typer.Typer()
group = typer.Typer(no_args_is_help=True, help="Create, change and revoke a gateway's sandboxes.")
app.add_typer(group, name="sandbox")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The sandbox's name.")]
OneName = Annotated[str | None, typer.Argument(metavar="[NAME]", help="One sandbox.")]
Selector = Annotated[
    Texts, typer.Option(metavar="NAME=VALUE", help="All sandboxes that have each such label.")
]
GrantOutput = Annotated[
    Literal["text", "json", "sh", "dotenv"],
    typer.Option(
        "--format",
        case_sensitive=False,
        help="How to print the result. sh and dotenv print the variables alone.",
    ),
]


def _write_files(client: "Client", grant: "Grant", folder: Path | None) -> None:
    try:
        if folder:
            client.write_files(grant, folder)
    except OSError as error:
        bad_input(f"{grant.name} is live, but cannot write to {folder}: {error.strerror}")


@group.command()
@grouped
def create(
    name: Name,
    policy: Annotated[str, typer.Option(metavar="NAME", help="One of the gateway's policies.")],
    control: Control,
    *,
    source: Sources = None,
    asked: TermsOptions,
    control_ca: ControlCa = None,
    output: GrantOutput = "text",
) -> None:
    """Register a sandbox, and print all that it needs. Safe to repeat."""
    terms = asked.terms()
    with calling(control, control_ca) as client:
        grant = client.create(name, policy, sources=source or [], **terms)
        _write_files(client, grant, asked.trust_dir)
    _print_grant(grant, output, with_proxy=True)


@group.command()
@grouped
def update(
    name: Name,
    control: Control,
    *,
    policy: Annotated[
        str | None, typer.Option(metavar="NAME", help="Switch to it, and drop added allow rules.")
    ] = None,
    remove_deny: Annotated[
        Texts, typer.Option(metavar="RULE", help="Remove a deny rule that was added.")
    ] = None,
    withdraw: Annotated[
        Texts, typer.Option(metavar="NAME", help="Delete the value that was handed over for NAME.")
    ] = None,
    asked: TermsOptions,
    control_ca: ControlCa = None,
    output: GrantOutput = "text",
) -> None:
    """Switch a sandbox's policy, or add to its terms. Its token and placeholders stay."""
    terms = asked.terms()
    with calling(control, control_ca) as client:
        grant = client.update(
            name, policy, remove_deny=[*(remove_deny or ())], withdraw=withdraw or [], **terms
        )
        _write_files(client, grant, asked.trust_dir)
    _print_grant(grant, output, with_proxy=False)


@group.command()
def revoke(
    control: Control,
    name: OneName = None,
    label: Selector = None,
    control_ca: ControlCa = None,
    output: Output = Format.TEXT,
) -> None:
    """End a sandbox, or all with each --label. Exit 1 if there is none."""
    labels = _selector(name, label)
    with calling(control, control_ca) as client:
        if name is None:
            _print_affected(client.revoke_labelled(labels), "revoked", output)
        else:
            sandbox = client.revoke(name)
            print(as_json(sandbox) if output == "json" else f"{name} is revoked")


@group.command()
def suspend(
    control: Control,
    name: OneName = None,
    label: Selector = None,
    control_ca: ControlCa = None,
    output: Output = Format.TEXT,
) -> None:
    """Cut sandboxes off until `resume`. With --label, refuse new ones too."""
    labels = _selector(name, label)
    with calling(control, control_ca) as client:
        affected = client.suspend(name, labels=labels)
    note = "; new ones with these labels are refused until `resume`" if labels else ""
    _print_affected(affected, f"suspended{note}", output)


@group.command()
def resume(
    control: Control,
    name: OneName = None,
    label: Selector = None,
    control_ca: ControlCa = None,
    output: Output = Format.TEXT,
) -> None:
    """Let suspended sandboxes carry on. With --label, accept new ones again."""
    labels = _selector(name, label)
    with calling(control, control_ca) as client:
        affected = client.resume(name, labels=labels)
    note = "; new ones are accepted again" if affected.holds_lifted else ""
    _print_affected(affected, f"resumed{note}", output)


@group.command()
def holds(control: Control, control_ca: ControlCa = None, output: Output = Format.TEXT) -> None:
    """List the labels that refuse new sandboxes until `resume`."""
    with calling(control, control_ca) as client:
        found = client.holds()
    rows = [
        [
            " ".join(map("=".join, hold.labels.items())),
            "every name" if hold.names is None else f"{len(hold.names):,} revoked",
            hold.held_by,
        ]
        for hold in found
    ]
    print(as_json(found) if output == "json" else table([["LABELS", "REFUSES", "BY"], *rows]))


def _selector(name: str | None, label: Texts) -> dict[str, str]:
    if (name is None) == (not label):
        bad_input("give either a sandbox's name or --label NAME=VALUE")
    return pairs(label, "--label")


def _print_affected(affected: "Affected", outcome: str, output: Format) -> None:
    """A misspelt label matches nothing, and that must not look like a success."""
    count = len(affected.sandboxes)
    subject = "1 sandbox is" if count == 1 else f"{count:,} sandboxes are"
    print(as_json(affected) if output == "json" else f"{subject} {outcome}")
    if not (count or affected.holds_lifted):
        raise typer.Exit(Exit.DOES_NOT_HOLD)


@group.command()
def show(
    name: Name, control: Control, control_ca: ControlCa = None, output: Output = Format.TEXT
) -> None:
    """Print a live sandbox, without its credentials. Exit 1 if there is none."""
    with calling(control, control_ca) as client:
        sandbox = client.show(name)
    print(as_json(sandbox) if output == "json" else table(_facts(sandbox)))


@group.command("list")
def list_all(
    control: Control,
    label: Labels = None,
    control_ca: ControlCa = None,
    output: Output = Format.TEXT,
) -> None:
    """List the live sandboxes that have each --label."""
    with calling(control, control_ca) as client:
        found = client.sandboxes(pairs(label, "--label"))
    columns = ("name", "policy", "expires", "sources", "labels", "state")
    rows = [
        [facts.get(column, "") for column in columns] for facts in map(dict, map(_facts, found))
    ]
    print(as_json(found) if output == "json" else table([[c.upper() for c in columns], *rows]))


def _print_grant(grant: "Grant", output: str, with_proxy: bool) -> None:
    if output == "json":
        print(as_json(grant))
    elif output == "text":
        print(table([*_facts(grant), *([("proxy", grant.proxy)] if with_proxy else [])]))
        if with_proxy:
            print("\nFor its variables, repeat this with --format sh, dotenv or json.")
    else:
        from gatekeeper import environment

        with refusing(environment.ExportError):
            text = environment.render(grant.env, environment.VariableFormat(output))
        sys.stdout.buffer.write(os.fsencode(text))


def _facts(sandbox: "Sandbox") -> list[tuple[str, str]]:
    limits = ((field.name, getattr(sandbox.quota, field.name)) for field in fields(sandbox.quota))
    facts = {
        "name": sandbox.name,
        "policy": sandbox.policy,
        "expires": format(sandbox.expires, TIME),
        "state": "suspended" if sandbox.suspended else "",
        "params": " ".join(map("=".join, sandbox.params.items())),
        "allow": ", ".join(sandbox.allow),
        "deny": ", ".join(sandbox.deny),
        "sources": " ".join(sandbox.sources),
        "labels": " ".join(map("=".join, sandbox.labels.items())),
        "values": " ".join(sandbox.values),
        "quota": " ".join(f"{name}={_limit(limit)}" for name, limit in limits if limit),
    }
    return [(name, text) for name, text in facts.items() if text]


def _limit(limit: int | Rate) -> str:
    return f"{limit.amount}/{limit.seconds:g}s" if isinstance(limit, Rate) else str(limit)
