"""Rules of parsing that hold for every command, and which Typer lacks."""

import os
from copy import copy
from functools import partial
from itertools import chain
from typing import Any

from typer.core import TyperGroup, TyperOption
from typer.models import TyperPath

from gatekeeper.cli.options import GIVEN_FLAGS, bad_input


class Commands(TyperGroup):
    """The root command. It applies the rules to all the commands below it."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        commands: list[Any] = list(self.commands.values())
        for command in commands:
            if isinstance(command, TyperGroup):
                commands += command.commands.values()
                continue
            command.parse_args = partial(_parse_strictly, command, command.parse_args)
            for param in command.params:
                if isinstance(param.type, TyperPath):
                    param.type = _HomePath(param.type.exists, param.type.file_okay)


class _HomePath(TyperPath):
    """Expands ~, which a shell leaves in `--flag=~/a` and in quotes, and systemd everywhere."""

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return super().convert(os.path.expanduser(value), param, ctx)


def _parse_strictly(command: Any, parse: Any, context: Any, args: list[str]) -> Any:
    """Refuse a value that would be dropped: an empty one, or one that a later one replaces."""
    options = [param for param in command.params if isinstance(param, TyperOption)]
    parser = command.make_parser(context)
    for option in map(copy, options):
        option.multiple = True  # The parser then keeps every value.
        option.add_to_parser(parser, context)
    given = parser.parse_args(list(args))[0]
    for option in options:
        flag, values = "/".join(option.opts + option.secondary_opts), given.get(option.name, ())
        if any(isinstance(value, str) and not value.strip() for value in values):
            bad_input(f"{flag} is empty; give it a value, or leave it out")
        if not option.multiple and len(set(values)) > 1:
            bad_input(f"{flag} takes one value, and was given {len(set(values))}")
    named = (option.opts + option.secondary_opts for option in options if option.name in given)
    GIVEN_FLAGS.set(frozenset(chain.from_iterable(named)))
    return parse(context, args)
