"""Defines `policy import` and `policy export`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gatekeeper.cli.options import Exit, Format, Output, bad_input, print_json, refusing
from gatekeeper.cli.policy_options import Params, PolicyOptions
from gatekeeper.cli.policy_shared import File
from gatekeeper.policy.errors import PolicyError, did_you_mean, printable

if TYPE_CHECKING:
    from gatekeeper.translate.model import Dialect, Translation

_BOTH_WAYS = (
    "e2b, vercel, daytona, modal, cloudflare, sprites, microsandbox, runloop, northflank, "
    "sandbox-runtime, codex, copilot, kubernetes"
)
_OUTCOMES = {"refused": "Now refused", "widened": "Now allowed", "secret": "Without the secret"}

Widen = Annotated[
    bool, typer.Option("--widen", help="Write the nearest wider rule instead of leaving one out.")
]


def import_(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE",
            help="The vendor's file, in UTF-8. docs/contributing/formats.md says what is read.",
        ),
    ],
    dialect: Annotated[
        str,
        typer.Option("--from", metavar="DIALECT", help=f"{_BOTH_WAYS}, smokescreen, squid, hosts."),
    ],
    widen: Widen = False,
    role: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The smokescreen service, Codex profile, Kubernetes policy or Squid src ACLs.",
        ),
    ] = None,
    subdomains: Annotated[
        bool,
        typer.Option("--subdomains", help="With --from hosts, let a name cover its subdomains."),
    ] = False,
    output: Output = Format.TEXT,
) -> None:
    """Translate another sandbox's settings into a policy. Exit 1 if anything is lost."""
    from gatekeeper.translate.importer import import_policy
    from gatekeeper.translate.parsers import read_text

    with _translating():
        result = import_policy(
            _dialect(dialect), read_text(file), file, widen=widen, role=role, subdomains=subdomains
        )
    _report(result, output)


def export(
    file: File,
    dialect: Annotated[str, typer.Option("--to", metavar="DIALECT", help=f"{_BOTH_WAYS}.")],
    widen: Widen = False,
    params: Params = None,
    output: Output = Format.TEXT,
) -> None:
    """Translate a policy into another sandbox's settings. Exit 1 if anything is lost."""
    from gatekeeper.translate.exporter import export_policy

    with _translating():
        result = export_policy(_dialect(dialect), PolicyOptions(file, params).load(), widen=widen)
    _report(result, output)


@contextmanager
def _translating() -> Iterator[None]:
    from gatekeeper.review.samples import TooComplex

    with refusing(PolicyError), refusing(TooComplex, code=Exit.INCONCLUSIVE):
        yield


def _dialect(name: str) -> "Dialect":
    from gatekeeper.translate.table import DIALECTS

    if name.lower() not in DIALECTS:
        bad_input(f"there is no dialect {name!r}. {did_you_mean(name, DIALECTS)}")
    return DIALECTS[name.lower()]


def _report(result: "Translation", output: Format) -> None:
    if output is Format.JSON:
        losses = [loss._asdict() for loss in result.losses]
        print_json({"result": result.text, "losses": losses, "notes": result.notes})
    else:
        print(result.text, end="", flush=True)
        for kind, where, message, example in result.losses:
            line = f"loss: {where}: {message}. {_OUTCOMES[kind]}: {example}"
            print(printable(line), file=sys.stderr)
        for note in result.notes:
            print(printable(f"note: {note}"), file=sys.stderr)
    raise typer.Exit(Exit.DOES_NOT_HOLD if result.losses else Exit.HOLDS)
