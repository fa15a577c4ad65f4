"""Options, output and exits that several commands share."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import is_dataclass
from enum import IntEnum, StrEnum
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from gatekeeper.operator_output import say


class Exit(IntEnum):
    HOLDS = 0
    DOES_NOT_HOLD = 1
    BAD_INPUT = 2
    INCONCLUSIVE = 3


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


def option(name: str, metavar: str | None, text: str) -> Any:
    """Declare an option that can also be set by a variable."""
    variable = "GATEKEEPER_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", envvar=variable, metavar=metavar, help=text)


# `parsing` sets this to the options that are on the command line, each by all of its names.
GIVEN_FLAGS = ContextVar[frozenset[str]]("given_flags", default=frozenset())

Texts = list[str] | None
FORMAT = typer.Option("--format", case_sensitive=False, help="How to print the result.")
Output = Annotated[Format, FORMAT]
StateDir = Annotated[
    Path | None,
    option(
        "state-dir",
        "DIR",
        "The state folder, with the CA and the keys. Default: ~/.local/state/gatekeeper.",
    ),
]


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Lets a command take a dataclass, whose fields become options. Typer has no such groups."""
    own = signature(command)
    groups: dict[str, Any] = {
        name: each.annotation
        for name, each in own.parameters.items()
        if is_dataclass(each.annotation)
    }

    @wraps(command)
    def call(**given: Any) -> None:
        made = {
            name: group(**{field: given.pop(field) for field in signature(group).parameters})
            for name, group in groups.items()
        }
        command(**given, **made)

    flat = [
        parameter.replace(kind=Parameter.KEYWORD_ONLY)
        for name, each in own.parameters.items()
        for parameter in (signature(groups[name]).parameters.values() if name in groups else [each])
    ]
    call.__signature__ = own.replace(parameters=flat)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return call


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def stop(message: object, code: Exit) -> NoReturn:
    from gatekeeper.policy.errors import printable

    say("\n".join(map(printable, str(message).split("\n"))))
    raise typer.Exit(code)


def bad_input(message: object) -> NoReturn:
    stop(message, Exit.BAD_INPUT)


def refuse_unused(why: str, *flags: str) -> None:
    """Stop if one of `flags` is on the command line, since it has no effect `why`.

    A variable does not count, because it may be set for another command.
    """
    for flag in flags:
        if flag in GIVEN_FLAGS.get():
            bad_input(f"{flag} has no effect {why}")


@contextmanager
def refusing(*errors: type[Exception], code: Exit = Exit.BAD_INPUT) -> Iterator[None]:
    """Turns one of `errors` into its message and an exit code."""
    try:
        yield
    except errors as error:
        stop(error, code)


def pairs(items: Texts, flag: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for item in items or ():
        name, equals, value = item.partition("=")
        if not name or not equals:
            bad_input(f"{flag} takes NAME=VALUE, not {item!r}")
        if name in found:
            bad_input(f"{flag} names {name!r} twice")
        found[name] = value
    return found
