"""`gatekeeper secret`: the secrets of a gateway."""

from typing import Annotated

import typer

from gatekeeper.cli.control_client import calling
from gatekeeper.cli.sandbox_options import Control, ControlCa

app = typer.Typer()
group = typer.Typer(no_args_is_help=True, help="Make a gateway fetch a secret again.")
app.add_typer(group, name="secret")


@group.command()
def refresh(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The secret's name in the policies.")],
    control: Control,
    control_ca: ControlCa = None,
) -> None:
    """Drop a secret's cached value on every replica."""
    with calling(control, control_ca) as client:
        client.refresh_secret(name)
    print(f"no replica has a cached value of {name} any more")
