"""The entry point. A command's module is imported only when it is called, to start at once."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

import typer

from gatekeeper.cli.parsing import Commands
from gatekeeper.operator_output import say

# Each is a module of this package whose `app` holds the command.
COMMANDS = (
    "serve",
    "run",
    "watch",
    "console",
    "approvals",
    "allow",
    "doctor",
    "login",
    "env",
    "firewall",
    "verify",
    "witness",
    "policy",
    "sandbox",
    "token",
    "secret",
    "ca",
    "log",
    "report",
    "demo",
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("gatekeeper", version("gatekeeper-proxy"))
        raise typer.Exit


def application(commands: Sequence[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        cls=Commands,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,  # A traceback with locals could show a secret.
        rich_markup_mode=None,  # Rich's tables cut long names short.
    )

    @app.callback()
    def gatekeeper(
        version: bool = typer.Option(
            False, "--version", help="Print the version.", is_eager=True, callback=_print_version
        ),
    ) -> None:
        """An egress firewall and credential-brokering proxy for code sandboxes."""

    for name in commands:
        app.add_typer(import_module(f"gatekeeper.cli.{name}").app)
    return app


def _fill_closed_streams() -> None:
    """Reserve closed standard descriptors, so that the next file opened does not become one.

    Reading from standard input and writing to standard output still fail.
    """
    for name, mode, flags in (
        ("stdin", "r", os.O_WRONLY),
        ("stdout", "w", os.O_RDONLY),
        ("stderr", "w", os.O_WRONLY),
    ):
        if getattr(sys, name) is None:
            os.set_inheritable(fd := os.open(os.devnull, flags), True)
            setattr(sys, name, os.fdopen(fd, mode))


def main() -> None:
    _fill_closed_streams()
    first = sys.argv[1:2]
    needed = [] if first == ["--version"] else [n for n in COMMANDS if n in first] or COMMANDS
    try:
        try:
            application(needed)(prog_name="gatekeeper")
        finally:
            sys.stdout.flush()
    except OSError as error:
        # Python would try what is left of the output again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if isinstance(error, BrokenPipeError):
            sys.exit(1)
        where = f"{error.filename}: " if error.filename else ""
        say(f"{where}{error.strerror or type(error).__name__}")
        sys.exit(2)
