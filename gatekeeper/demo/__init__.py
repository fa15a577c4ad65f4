"""The whole product in a few seconds, offline, with real processes.

stage   a witness as the origin, a gate, and a guest behind it
guest   the sandboxed program: a few requests, then verify
story   what must have held, judged from both ends
screen  the story for a terminal, or as a picture
"""

import json
import subprocess
import sys
import tempfile

from gatekeeper.demo.steps import DemoResult, DemoStep
from gatekeeper.verify.results import ProbeResult, Verification

NOT_STARTED = 2  # the exit code of `run` when it can make no sandbox, and so of the stage


class DemoError(Exception):
    """The demonstration could not be set up."""


class NoSandbox(DemoError):
    """It could not in namespaces."""


def run_demo() -> DemoResult:
    """In namespaces if they are to be had, and otherwise through the proxy alone."""
    try:
        return _launch("isolated")
    except NoSandbox as error:
        story = _launch("proxied")
        story.no_namespaces = str(error)
        return story


def _launch(layout: str) -> DemoResult:
    # A process of its own, as there is no way back out of a namespace.
    with tempfile.TemporaryDirectory(prefix="gatekeeper-demo-") as folder:
        command = [sys.executable, "-P", "-m", "gatekeeper.demo.launcher", layout, folder]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise (NoSandbox if done.returncode == NOT_STARTED else DemoError)(done.stderr.strip())
    told = json.loads(done.stdout)
    rows = [ProbeResult(**row) for row in told["verify"]["rows"]]
    # Without the advice to try the witness from outside: here nothing else could hide its ports.
    skipped = [what for what in told["verify"]["not_checked"] if "outside the sandbox" not in what]
    return DemoResult([DemoStep(**step) for step in told["steps"]], Verification(rows, skipped))
