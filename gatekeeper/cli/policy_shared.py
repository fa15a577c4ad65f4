"""What the policy commands have in common."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gatekeeper.cli.options import refusing

if TYPE_CHECKING:
    from gatekeeper.review.traffic import LoggedEvent


File = Annotated[Path, typer.Argument(metavar="FILE", help="The policy file.")]
Files = Annotated[list[Path], typer.Argument(metavar="FILE...", help="Policy files.")]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def read_traffic(logs: Sequence[Path], rotated: bool) -> Iterator[tuple["LoggedEvent", int]]:
    from gatekeeper.audit.logs import Logs
    from gatekeeper.audit.reader import AuditError
    from gatekeeper.review.traffic import seen

    with refusing(AuditError), closing(Logs(logs, rotated)) as opened:
        for event in opened.in_any_order():
            if event.verdict != "pending":
                yield seen(event), event.count or 1  # An unfinished exchange did happen.
