"""Shows the whole product in a few seconds, offline, with real processes.

launcher  starts a witness as the origin, a gate, and the client behind it
client    is the sandboxed program, which makes a few requests and then runs verify
steps     lists those requests, and judges each at the client and at the origin
formats   prints the result for a terminal, as JSON, or as a picture
"""

import json
import subprocess
import sys
import tempfile

from gatekeeper.demo.steps import DemoResult, DemoStep
from gatekeeper.verify.judge import PROVE_WITNESS
from gatekeeper.verify.results import ProbeOutcome, ProbeResult, Verification

NOT_STARTED = 2  # Both `run` and the launcher exit with this when no sandbox can be made.


class DemoError(Exception):
    """The demonstration could not be set up."""


class NoSandbox(DemoError):
    """The namespaces for a sandbox could not be made."""


def run_demo() -> DemoResult:
    """Runs the demo in namespaces if it can, and otherwise through the proxy alone."""
    try:
        return _launch("isolated")
    except NoSandbox as error:
        result = _launch("proxied")
        result.no_namespaces = str(error)
        return result


def _launch(layout: str) -> DemoResult:
    # The launcher is a separate process, because it cannot leave the namespaces that it enters.
    with tempfile.TemporaryDirectory(prefix="gatekeeper-demo-") as folder:
        command = [sys.executable, "-P", "-m", "gatekeeper.demo.launcher", layout, folder]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise (NoSandbox if done.returncode == NOT_STARTED else DemoError)(done.stderr.strip())
    output = json.loads(done.stdout)
    rows = [
        ProbeResult(**row | {"outcome": ProbeOutcome(row["outcome"])})
        for row in output["verify"]["rows"]
    ]
    # No other firewall can hide this witness's ports, so the advice to test them is left out.
    skipped = [what for what in output["verify"]["not_checked"] if PROVE_WITNESS not in what]
    return DemoResult([DemoStep(**step) for step in output["steps"]], Verification(rows, skipped))
