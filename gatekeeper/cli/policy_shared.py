"""Arguments and helpers that several policy commands share."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gatekeeper.cli.options import refusing
from gatekeeper.policy import PolicyError, Problem
from gatekeeper.policy.loading.folder import list_policies, only_file

if TYPE_CHECKING:
    from gatekeeper.audit.selection import Selection
    from gatekeeper.review.traffic import LoggedEvent


File = Annotated[Path, typer.Argument(metavar="FILE", help="The policy file.")]
Files = Annotated[
    list[Path], typer.Argument(metavar="FILE...", help="Policy files, or folders of them.")
]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def policy_files(path: Path) -> list[Path]:
    """Returns the file, or those in a folder that a gateway would read. Raises PolicyError."""
    if not path.is_dir():
        return [path]
    if not (named := list_policies(path)):
        raise PolicyError([Problem(str(path), "this folder has no .yaml or .yml file")])
    return list(map(only_file, named.values()))


def read_traffic(
    logs: Sequence[Path], rotated: bool, wanted: "Selection"
) -> Iterator[tuple["LoggedEvent", int]]:
    from gatekeeper.audit.logs import Logs
    from gatekeeper.audit.reader import AuditError
    from gatekeeper.review.traffic import logged_event

    with refusing(AuditError), closing(Logs(logs, rotated)) as opened:
        for event in wanted.of(opened.in_any_order()):
            if event.verdict != "pending":
                yield logged_event(event), event.count or 1  # An unfinished exchange did happen.
