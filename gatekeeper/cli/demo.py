"""`gatekeeper demo`."""

from typing import Annotated, Literal

import typer

from gatekeeper.cli.options import FORMAT, Exit, stop

app = typer.Typer()


@app.command()
def demo(output: Annotated[Literal["text", "json", "svg"], FORMAT] = "text") -> None:
    """See it work, offline. Shows a swap, a scrubbed echo, refusals, and verify's table."""
    from gatekeeper.demo import DemoError, formats, run_demo

    try:
        result = run_demo()
    except DemoError as error:
        stop(f"the demo could not run: {error}", Exit.INCONCLUSIVE)
    if output == "text":
        formats.show(result)
    else:
        print(formats.as_json(result) if output == "json" else formats.as_svg(result))
    raise typer.Exit(result.exit_code)
