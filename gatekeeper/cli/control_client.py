"""What the commands that call a gateway's control API share. It imports little, to start fast."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from gatekeeper.cli.options import Exit, stop

if TYPE_CHECKING:
    from gatekeeper.client import Client

TIME = "%Y-%m-%dT%H:%M:%SZ"


@contextmanager
def calling(control: str, ca_file: Path | None) -> Iterator["Client"]:
    """Turns a failed call into its message and an exit code."""
    from gatekeeper.client import Client, ControlError, NotFound, Unreachable

    try:
        yield Client(control, ca_file=ca_file)
    except ControlError as error:
        codes = {NotFound: Exit.DOES_NOT_HOLD, Unreachable: Exit.INCONCLUSIVE}
        stop(error, codes.get(type(error), Exit.BAD_INPUT))


def as_json(value: object) -> str:
    import msgspec

    return json.dumps(msgspec.to_builtins(value), indent=2)


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(_shown("  ".join(map(str.ljust, row, widths)).rstrip()) for row in rows)


def _shown(line: str) -> str:
    if line.isprintable():
        return line
    from gatekeeper.policy.errors import printable  # This loads the whole policy language.

    return printable(line)
