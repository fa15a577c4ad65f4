"""`gatekeeper sandbox`: the sandboxes of a gateway."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gatekeeper.cli.options import Exit, Format, Output, bad_input, grouped, pairs, refusing, stop
from gatekeeper.cli.sandbox_options import Control, ControlCa, Labels, Sources, TermsOptions
from gatekeeper.policy.errors import printable
from gatekeeper.quota import Rate

if TYPE_CHECKING:
    from gatekeeper.client import Client, Grant, Sandbox

app = typer.Typer()
group = typer.Typer(no_args_is_help=True, help="Create, change and revoke a gateway's sandboxes.")
app.add_typer(group, name="sandbox")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The sandbox's name.")]
GrantOutput = Annotated[
    Literal["text", "json", "sh", "dotenv"],
    typer.Option(
        "--format",
        case_sensitive=False,
        help="How to print the result. sh and dotenv print the variables alone.",
    ),
]


@contextmanager
def _client(control: str, ca_file: Path | None) -> Iterator["Client"]:
    from gatekeeper.client import Client, ControlError, NotFound, Unreachable

    try:
        yield Client(control, ca_file=ca_file)
    except ControlError as error:
        codes = {NotFound: Exit.DOES_NOT_HOLD, Unreachable: Exit.INCONCLUSIVE}
        stop(error, codes.get(type(error), Exit.BAD_INPUT))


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
    with _client(control, control_ca) as client:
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
    asked: TermsOptions,
    control_ca: ControlCa = None,
    output: GrantOutput = "text",
) -> None:
    """Switch a sandbox's policy, or add to its terms. Its token and placeholders stay."""
    terms = asked.terms()
    with _client(control, control_ca) as client:
        grant = client.update(name, policy, **terms)
        _write_files(client, grant, asked.trust_dir)
    _print_grant(grant, output, with_proxy=False)


@group.command()
def revoke(
    name: Name, control: Control, control_ca: ControlCa = None, output: Output = Format.TEXT
) -> None:
    """End a sandbox and its connections. Exit 1 if there is none."""
    with _client(control, control_ca) as client:
        sandbox = client.revoke(name)
    print(_json(sandbox) if output == "json" else f"{name} is revoked")


@group.command()
def show(
    name: Name, control: Control, control_ca: ControlCa = None, output: Output = Format.TEXT
) -> None:
    """Print a live sandbox, without its credentials. Exit 1 if there is none."""
    with _client(control, control_ca) as client:
        sandbox = client.show(name)
    print(_json(sandbox) if output == "json" else _table(_facts(sandbox)))


@group.command("list")
def list_all(
    control: Control,
    label: Labels = None,
    control_ca: ControlCa = None,
    output: Output = Format.TEXT,
) -> None:
    """List the live sandboxes that have each --label."""
    with _client(control, control_ca) as client:
        found = client.sandboxes(pairs(label, "--label"))
    columns = ("name", "policy", "expires", "sources", "labels")
    rows = [
        [facts.get(column, "") for column in columns] for facts in map(dict, map(_facts, found))
    ]
    print(_json(found) if output == "json" else _table([[c.upper() for c in columns], *rows]))


def _print_grant(grant: "Grant", output: str, with_proxy: bool) -> None:
    if output == "json":
        print(_json(grant))
    elif output == "text":
        print(_table([*_facts(grant), *([("proxy", grant.proxy)] if with_proxy else [])]))
        if with_proxy:
            print("\nFor its variables, repeat this with --format sh, dotenv or json.")
    else:
        from gatekeeper import environment

        with refusing(environment.ExportError):
            text = environment.render(grant.env, environment.VariableFormat(output))
        sys.stdout.buffer.write(os.fsencode(text))


def _json(value: object) -> str:
    import msgspec

    return json.dumps(msgspec.to_builtins(value), indent=2)


def _facts(sandbox: "Sandbox") -> list[tuple[str, str]]:
    limits = ((field.name, getattr(sandbox.quota, field.name)) for field in fields(sandbox.quota))
    facts = {
        "name": sandbox.name,
        "policy": sandbox.policy,
        "expires": f"{sandbox.expires:%Y-%m-%dT%H:%M:%SZ}",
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


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(printable("  ".join(map(str.ljust, row, widths)).rstrip()) for row in rows)
