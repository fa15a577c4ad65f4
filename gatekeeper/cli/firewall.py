"""`gatekeeper firewall`."""

import pwd
from enum import StrEnum
from typing import Annotated

import typer

from gatekeeper.cli.gate_options import address
from gatekeeper.cli.options import Texts, bad_input, option, refusing
from gatekeeper.operator_output import say

app = typer.Typer()


class FirewallLayout(StrEnum):
    SIDECAR = "sidecar"
    GATEWAY = "gateway"


def _user_id(user: str) -> int:
    try:
        return int(user) if user.isdecimal() else pwd.getpwnam(user).pw_uid
    except KeyError:
        bad_input(f"there is no user {user!r} here: give the gate's numeric user id")


@app.command()
def firewall(
    layout: Annotated[
        FirewallLayout,
        typer.Argument(help="sidecar: one network namespace. gateway: routed sandboxes."),
    ],
    transparent: Annotated[str, option("transparent", "ADDRESS:PORT", "As given to serve.")],
    dns: Annotated[str, option("dns", "ADDRESS:PORT", "As given to serve.")],
    listen: Annotated[
        str | None,
        option("listen", "ADDRESS:PORT", "Gateway: the proxy port, if sandboxes may use it."),
    ] = None,
    user: Annotated[
        str | None, typer.Option(metavar="NAME|ID", help="Sidecar: the gate's own user.")
    ] = None,
    interface: Annotated[
        Texts,
        typer.Option(
            metavar="NAME", help="Gateway: an interface that sandboxes are behind; may end in *."
        ),
    ] = None,
    inbound: Annotated[
        list[int] | None,
        typer.Option(metavar="PORT", help="A sandbox's TCP port that may answer outside callers."),
    ] = None,
    apply: Annotated[
        bool, typer.Option("--apply", help="Load the rules here instead of printing them.")
    ] = False,
    whole_machine: Annotated[
        bool,
        typer.Option(
            "--whole-machine", help="Sidecar: apply even in the machine's own network namespace."
        ),
    ] = False,
) -> None:
    """Print or load nftables rules that make the gate the only exit."""
    from gatekeeper.sandbox import firewall as rules
    from gatekeeper.sandbox.host import SetupError

    listeners = address(transparent, "--transparent"), address(dns, "--dns")
    with refusing(SetupError):
        if layout is FirewallLayout.SIDECAR:
            if user is None or interface:
                bad_input("a sidecar takes --user, the gate's own user, and no --interface")
            ruleset = rules.sidecar(*listeners, _user_id(user), inbound or ())
        else:
            if user is not None or whole_machine:
                bad_input("a gateway takes --interface, and no --user or --whole-machine")
            proxy = address(listen, "--listen") if listen else None
            ruleset = rules.gateway(*listeners, interface or (), proxy, inbound or ())
        if not apply:
            print(ruleset, end="")
            return
        if layout is FirewallLayout.SIDECAR and not whole_machine:
            rules.check_namespace()
        rules.check_interfaces(interface or ())
        rules.apply(ruleset)
    say(f"{layout} rules loaded as table {rules.TABLE}")
