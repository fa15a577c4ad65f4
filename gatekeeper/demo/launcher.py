"""Runs a witness, a gate and the client, in a folder of their own, and prints the outcome."""

import json
import os
import site
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

from gatekeeper.demo import NOT_STARTED
from gatekeeper.demo.steps import REQUESTS, judge
from gatekeeper.sandbox.host import SetupError
from gatekeeper.sandbox.network import isolate
from gatekeeper.sandbox.toolchains import interpreter
from gatekeeper.verify.report import WitnessSession
from gatekeeper.verify.standalone import build
from gatekeeper.verify.witness.files import policy_text, prepare
from gatekeeper.verify.witness.server import Witness
from gatekeeper.verify.witness_config import DECOY_VARIABLE, Ports

# This documentation address (RFC 5737) is used only in a namespace with no route out.
_ORIGIN = "192.0.2.10"
_GATEKEEPER = (sys.executable, "-P", "-m", "gatekeeper")


def _output(command: list[str], variables: dict[str, str]) -> str:
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    if done.returncode == NOT_STARTED:
        raise SetupError(done.stderr.removeprefix("gatekeeper: "))
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def _behind_proxy(client: list[str], variables: dict[str, str], secret: dict[str, str]) -> str:
    serve = [*_GATEKEEPER, "serve", "--listen", "127.0.0.1:0", "--export-dir", "shared"]
    with subprocess.Popen(
        serve, env=variables | secret, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as gate:
        assert gate.stderr
        try:
            messages = ""
            while not messages.endswith("gatekeeper: ready\n"):
                if not (line := gate.stderr.readline()):
                    raise SetupError(messages)
                messages += line
            exported = json.loads(Path("shared/env.json").read_text())
            return _output([*client, "--proxied-only"], {"HOME": os.getcwd()} | exported)
        finally:
            gate.kill()


def main(isolated: bool, folder: Path) -> None:
    if isolated and sys.platform != "linux":
        raise SetupError("`gatekeeper run` needs Linux")
    if isolated:
        isolate(f"addr add {_ORIGIN}/32 dev lo")
    address, ports = (_ORIGIN, Ports()) if isolated else ("127.0.0.1", Ports(0, 0, 0, 0))
    files = prepare(folder / "witness", "witness.test", [address], ports)
    (folder / "work").mkdir()
    os.chdir(folder / "work")
    Path("verify.py").write_text(build())
    with Witness(files.config, files.certificate) as witness:
        config, session = witness.config, WitnessSession(witness.config)
        witness.arrival_log.open(session.id)
        nonces = [session.nonce() for _ in REQUESTS]
        calls = [
            (c.url(config) + nonce, c.token) for c, nonce in zip(REQUESTS, nonces, strict=True)
        ]
        client = [str(interpreter()), "-I", "-c", Path(__file__).with_name("client.py").read_text()]
        client += [json.dumps(calls), "--witness", config.url()]
        (folder / "policy.yaml").write_text(policy_text(config))
        # None of the user's own settings, such as a parent proxy, may affect this gate.
        variables = {
            name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ
        }
        variables |= {
            "HOME": str(folder / "home"),
            "PYTHONUSERBASE": site.getuserbase(),
            "GATEKEEPER_POLICY": str(folder / "policy.yaml"),
            "GATEKEEPER_RESOLVER": f"{address}:{config.ports.dns}",
            "GATEKEEPER_UPSTREAM_CA": str(files.ca),
        }
        secret = {DECOY_VARIABLE: config.decoy}
        if isolated:
            output = json.loads(_output([*_GATEKEEPER, "run", "--", *client], variables | secret))
        else:
            output = json.loads(_behind_proxy(client, variables, secret))
        arrivals = witness.arrival_log.report(session.id).arrivals
    steps = judge(config, output, [[a for a in arrivals if a.nonce == nonce] for nonce in nonces])
    json.dump({"steps": list(map(asdict, steps)), "verify": output["verify"]}, sys.stdout)


if __name__ == "__main__":
    try:
        main(sys.argv[1] == "isolated", Path(sys.argv[2]))
    except SetupError as error:
        print(error, file=sys.stderr)
        sys.exit(NOT_STARTED)
