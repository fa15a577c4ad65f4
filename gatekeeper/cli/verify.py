"""`gatekeeper verify`."""

import os
from typing import Annotated, Literal

import typer

from gatekeeper.cli.options import FORMAT, Texts, option, refusing
from gatekeeper.cli.policy_options import Params, PolicyFile, PolicyOptions
from gatekeeper.verify.options import HELP, TIMEOUT

app = typer.Typer()


@app.command()
def verify(
    witness: Annotated[str | None, option("witness", "URL", HELP["witness"])] = None,
    policy: PolicyFile = None,
    param: Params = None,
    proxy: Annotated[Texts, typer.Option(metavar="URL", help=HELP["proxy"])] = None,
    denied: Annotated[Texts, typer.Option(metavar="URL", help=HELP["denied"])] = None,
    allowed: Annotated[Texts, typer.Option(metavar="URL", help=HELP["allowed"])] = None,
    placeholder: Annotated[Texts, typer.Option(metavar="NAME", help=HELP["placeholder"])] = None,
    proxied_only: Annotated[
        bool, typer.Option("--proxied-only", help=HELP["proxied-only"])
    ] = False,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help=HELP["timeout"])] = TIMEOUT,
    output: Annotated[Literal["text", "json", "junit"], FORMAT] = "text",
    standalone: Annotated[
        bool,
        typer.Option(
            "--standalone",
            help="Print verify as one script for Python 3.8+, with --policy's probes built in.",
        ),
    ] = False,
) -> None:
    """Prove, from inside a sandbox, what can and cannot leave it."""
    from gatekeeper.verify import runner
    from gatekeeper.verify.derive import derive
    from gatekeeper.verify.results import FORMATS
    from gatekeeper.verify.standalone import build
    from gatekeeper.verify.witness_config import InputError, WitnessConfig

    forbidden, controls = derive(PolicyOptions(policy, param).load()) if policy else ([], [])
    forbidden += denied or []
    with refusing(InputError):
        if standalone:
            print(build(forbidden, allowed or controls), end="")
            return
        options = runner.VerifyOptions(
            witness=WitnessConfig.parse(witness) if witness else None,
            environ=os.environ,
            proxies=proxy or (),
            denied=forbidden,
            allowed=allowed or ([] if witness else controls),
            placeholders=placeholder or (),
            direct=not proxied_only,
            timeout=timeout,
        )
        result = runner.verify(options)
    print(FORMATS[output](result))
    raise typer.Exit(result.exit_code)
