"""`gatekeeper token`: scoped tokens for a gateway's control API."""

from typing import TYPE_CHECKING, Annotated

import typer

from gatekeeper.cli.control_client import TIME, as_json, calling, table
from gatekeeper.cli.options import Format, Output, Texts, pairs
from gatekeeper.cli.sandbox_options import Control, ControlCa
from gatekeeper.cli.units import seconds

if TYPE_CHECKING:
    from gatekeeper.control.messages import Token

app = typer.Typer()
group = typer.Typer(no_args_is_help=True, help="Give each team a control token of its own.")
app.add_typer(group, name="token")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The token's name, as the log shows it.")]


@group.command()
def create(
    name: Name,
    control: Control,
    policy: Annotated[
        Texts, typer.Option(metavar="NAME", help="It may use this policy. Repeatable.")
    ] = None,
    label: Annotated[
        Texts,
        typer.Option(
            metavar="NAME=VALUE", help="It sees only sandboxes with this label, and always sets it."
        ),
    ] = None,
    source: Annotated[
        Texts, typer.Option(metavar="CIDR", help="It may give sandboxes these source addresses.")
    ] = None,
    param: Annotated[
        Texts,
        typer.Option(
            metavar="NAME=PATTERN", help="It may give the param such values: repo=acme/*."
        ),
    ] = None,
    add_rules: Annotated[
        bool, typer.Option("--add-rules", help="It may widen a sandbox beyond its policy.")
    ] = False,
    approve: Annotated[
        bool, typer.Option("--approve", help="It may answer requests that wait for approval.")
    ] = False,
    read_only: Annotated[bool, typer.Option("--read-only", help="It may change nothing.")] = False,
    ttl: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Expire after this: 12h, 90d. Default: never."),
    ] = None,
    control_ca: ControlCa = None,
    output: Output = Format.TEXT,
) -> None:
    """Make a token and print it. It is never shown again."""
    from gatekeeper.client import TokenScope

    params: dict[str, list[str]] = {}
    for text in param or ():
        for key, pattern in pairs([text], "--param").items():
            params.setdefault(key, []).append(pattern)
    scope = TokenScope(
        policies=policy or [],
        labels=pairs(label, "--label"),
        sources=source or [],
        params=params,
        add_rules=add_rules,
        approve=approve,
        read_only=read_only,
    )
    with calling(control, control_ca) as client:
        made = client.create_token(name, scope, None if ttl is None else seconds(ttl, "--ttl"))
    print(as_json(made) if output == "json" else made.token)


@group.command("list")
def list_all(control: Control, control_ca: ControlCa = None, output: Output = Format.TEXT) -> None:
    """List the live tokens, without their values."""
    with calling(control, control_ca) as client:
        found = client.tokens()
    heading = ["NAME", "POLICIES", "LABELS", "SOURCES", "PARAMS", "OPTIONS", "EXPIRES"]
    print(as_json(found) if output == "json" else table([heading, *map(_row, found)]))


@group.command()
def revoke(
    name: Name, control: Control, control_ca: ControlCa = None, output: Output = Format.TEXT
) -> None:
    """End a token. The sandboxes that it made stay. Exit 1 if there is none."""
    with calling(control, control_ca) as client:
        token = client.revoke_token(name)
    print(as_json(token) if output == "json" else f"the token {name} is revoked")


def _row(token: "Token") -> list[str]:
    scope = token.scope
    options = {"add-rules": scope.add_rules, "approve": scope.approve, "read-only": scope.read_only}
    return [
        token.name,
        " ".join(scope.policies),
        " ".join(map("=".join, scope.labels.items())) or "(sees every sandbox)",
        " ".join(scope.sources),
        " ".join(f"{name}={each}" for name, patterns in scope.params.items() for each in patterns),
        " ".join(name for name, is_set in options.items() if is_set),
        format(token.expires, TIME) if token.expires else "never",
    ]
