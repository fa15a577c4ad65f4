"""`gatekeeper verify`."""

import os
from typing import Annotated, Literal

import typer

from gatekeeper.cli.options import FORMAT, Texts, option, refuse_unused, refusing
from gatekeeper.cli.policy_options import Params, PolicyFile, PolicyOptions
from gatekeeper.operator_output import say
from gatekeeper.verify.options import HELP, TIMEOUT, VerifyOptions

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
    strict: Annotated[bool, typer.Option("--strict", help=HELP["strict"])] = False,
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
    from gatekeeper.verify.witness_config import InputError

    if not policy:
        refuse_unused("without --policy", "--param")
    forbidden, controls = derive(PolicyOptions(policy, param).load()) if policy else ([], [])
    forbidden += denied or []
    with refusing(InputError):
        if standalone:
            flags = [f"--timeout={timeout}", f"--format={output}"]
            flags += [f"--placeholder={name}" for name in placeholder or ()]
            flags += [f"--allowed={url}" for url in allowed or ()]
            flags += ["--strict"] * strict + ["--proxied-only"] * proxied_only
            print(build(forbidden, controls, flags), end="")
            if witness or proxy:
                say("--witness and --proxy can hold keys, so give them to the script when it runs")
            return
        options = VerifyOptions(
            witness=witness,
            environ=os.environ,
            proxies=proxy or (),
            denied=forbidden,
            allowed=allowed or ([] if witness else controls),
            placeholders=placeholder or (),
            direct=not proxied_only,
            timeout=timeout,
            strict=strict,
        )
        result = runner.verify(options)
    print(FORMATS[output](result))
    raise typer.Exit(result.exit_code)
