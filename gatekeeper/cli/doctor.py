"""`gatekeeper doctor`: whether `run` can work on this machine."""

import sys
from typing import Annotated

import typer

from gatekeeper.cli.options import Format, Output, StateDir, bad_input, print_json

app = typer.Typer()


@app.command()
def doctor(
    apparmor_profile: Annotated[
        bool,
        typer.Option("--apparmor-profile", help="Only print the profile that Ubuntu 24.04 needs."),
    ] = False,
    state_dir: StateDir = None,
    output: Output = Format.TEXT,
) -> None:
    """Check this machine for what `run` needs."""
    if sys.platform != "linux":
        bad_input("run needs Linux. Elsewhere, use `gatekeeper serve` beside a container")
    from gatekeeper import state
    from gatekeeper.policy.errors import printable
    from gatekeeper.sandbox import doctor

    if apparmor_profile:
        if output is Format.JSON:
            bad_input("--apparmor-profile has no JSON form")
        print(doctor.apparmor_profile(), end="")
        return
    findings = list(doctor.diagnose(state.state_dir(state_dir)))
    works = all(finding.status is not doctor.Status.FAILED for finding in findings)
    if output is Format.JSON:
        print_json({"works": works, "checks": [finding._asdict() for finding in findings]})
    else:
        for check, status, detail, remedy in findings:
            line = f"{status:12} {check}".replace("_", " ")
            print(printable(f"{line}: {detail}" if detail else line))
            if remedy:
                print(printable(f"{'':12} {remedy}"))
        print(f"`gatekeeper run` {'works' if works else 'does not work'} here.")
    raise typer.Exit(0 if works else 1)
