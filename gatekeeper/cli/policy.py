"""The `gatekeeper policy` commands, which need no secret's value. Only `init` goes online."""

import typer

from gatekeeper.cli.options import print_json
from gatekeeper.cli.policy_check import check, test
from gatekeeper.cli.policy_diff import diff
from gatekeeper.cli.policy_explain import explain
from gatekeeper.cli.policy_init import init
from gatekeeper.cli.policy_learn import learn
from gatekeeper.cli.policy_translate import export, import_


def schema() -> None:
    """Print the policy file's JSON Schema, for editors."""
    from gatekeeper.policy.loading.schema import schema

    print_json(schema())


group = typer.Typer(
    no_args_is_help=True, help="Check, test, compare, learn and translate policies."
)
for command in (init, check, test, explain, diff, learn, import_, export, schema):
    group.command(command.__name__.rstrip("_"))(command)

app = typer.Typer()
app.add_typer(group, name="policy")
