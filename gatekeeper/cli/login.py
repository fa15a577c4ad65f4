"""`gatekeeper login`: signs in to a coding agent's subscription, once for all projects."""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from gatekeeper.cli.gate_options import GateOptions
from gatekeeper.cli.options import bad_input, grouped, refusing
from gatekeeper.operator_output import say
from gatekeeper.policy.errors import PolicyError

app = typer.Typer()


class Profile(StrEnum):
    CLAUDE = "claude"
    CODEX = "codex"


# Whatever follows the profile's name is for the agent's own login command.
@app.command(context_settings={"allow_interspersed_args": False})
@grouped
def login(
    *,
    profile: Annotated[Profile, typer.Argument(metavar="PROFILE", help="claude or codex.")],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ARGUMENT]...", help="More for the agent's own login command."),
    ] = None,
    forget: Annotated[
        bool, typer.Option("--forget", help="Delete the saved login. Running gates stop using it.")
    ] = False,
    gate: GateOptions,
) -> None:
    """Sign in to an agent's subscription. The login stays outside."""
    if sys.platform != "linux":
        bad_input("login needs Linux")
    if gate.observe:
        bad_input("--observe would open the network while you sign in. Leave it out")
    if arguments == ["--forget"]:
        forget, arguments = True, None
    if forget and arguments:
        bad_input("--forget does not start the agent, so it takes no arguments for it")
    settings = gate.settings(None)

    from gatekeeper.broker.saved_login import SavedLogin
    from gatekeeper.environment import ExportError
    from gatekeeper.sandbox.host import SetupError
    from gatekeeper.sandbox.profiles.sign_in import NotSignedIn, sign_in, token_url
    from gatekeeper.server.settings import StartError
    from gatekeeper.state import StateError

    with refusing(SetupError, StartError, StateError, ExportError, PolicyError):
        if forget:
            existed = SavedLogin(settings.state, token_url(profile)).forget()
            say(f"forgot the login of {profile}" if existed else f"{profile} has no saved login")
            return
        try:
            sign_in(profile.value, arguments or (), settings)
        except NotSignedIn as failure:
            print(failure.summary.as_text(), end="", file=sys.stderr)
            say(f"not signed in: {failure}")
            raise typer.Exit(1) from None
    say(f"signed in. `gatekeeper run {profile}` now works in any project")
