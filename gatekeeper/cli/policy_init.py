"""Defines `policy init`."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from gatekeeper.cli.gate_options import GateOptions, UpstreamCa
from gatekeeper.cli.options import StateDir, bad_input, option, refusing
from gatekeeper.policy.errors import PolicyError, did_you_mean, printable
from gatekeeper.policy.presets import PROFILES


def init(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="FILE", help="A new file to write. Default: standard output."),
    ] = None,
    project: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            file_okay=False,
            metavar="DIR",
            help="Also read this project's own settings.",
        ),
    ] = None,
    profile: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"Write out a profile of run: {', '.join(PROFILES)}."),
    ] = None,
    push: Annotated[
        bool, typer.Option("--push", help="With --profile, also write what run --push allows.")
    ] = False,
    offline: Annotated[
        bool, typer.Option("--offline", help="Do not ask an index where it keeps its files.")
    ] = False,
    resolver: Annotated[
        str | None, option("resolver", "ADDRESS[:PORT]", "The DNS server to ask for that.")
    ] = None,
    upstream_ca: UpstreamCa = None,
    upstream_proxy: Annotated[
        str | None, option("upstream-proxy", "URL", "A parent proxy through which to ask.")
    ] = None,
    upstream_proxy_resolves: Annotated[
        bool, option("upstream-proxy-resolves", None, "Give the parent names, not addresses.")
    ] = False,
    state_dir: StateDir = None,
) -> None:
    """Write a first policy, for your registries or from a profile."""
    from gatekeeper.review.init import initial_policy
    from gatekeeper.review.registry_settings import Machine
    from gatekeeper.sandbox.host import SetupError
    from gatekeeper.sandbox.profiles.file_hosts import find_file_hosts

    if profile is not None and profile not in PROFILES:
        bad_input(f"there is no profile {profile!r}. {did_you_mean(profile, PROFILES)}")
    if profile and (project or offline):
        bad_input("--profile writes what run would allow, so it takes no --project or --offline")
    if push and not profile:
        bad_input("--push goes with --profile")
    route = GateOptions(resolver, upstream_ca, upstream_proxy, upstream_proxy_resolves, state_dir)
    settings = route.settings(None)
    with refusing(SetupError, PolicyError):
        if profile:
            from gatekeeper.sandbox.profiles.discovery import profile_as_file

            text, notes = profile_as_file(profile, settings, Path.cwd(), push)
        else:
            machine = Machine(os.environ, Path.home(), Path("/"), project)
            text, notes = initial_policy(
                machine, None if offline else partial(find_file_hosts, settings)
            )
    if file is None:
        print(text, end="")
    else:
        try:
            with file.open("x", encoding="utf-8") as out:
                out.write(text)
        except OSError as error:
            bad_input(f"cannot write {file}: {error.strerror}")
    for note in notes:
        print(printable(f"note: {note}"), file=sys.stderr)
