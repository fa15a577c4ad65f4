"""What `approvals`, `allow` and `watch` share: finding the gate, and showing a request."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from gatekeeper.cli.options import GIVEN_FLAGS, Exit, StateDir, bad_input, option, stop
from gatekeeper.live_client import LiveError, LiveGate, find_gates
from gatekeeper.state import state_dir

Pid = Annotated[
    int | None, typer.Option("--pid", metavar="PID", help="Of several live gates, only this one.")
]


@dataclass(frozen=True)
class LiveOptions:
    state_dir: StateDir = None
    pid: Pid = None
    control: Annotated[
        str | None, option("control", "HOST:PORT", "A gateway's API; or its URL.")
    ] = None
    control_ca: Annotated[
        Path | None, option("control-ca", "FILE", "Roots for an https:// API.")
    ] = None

    @property
    def gateway(self) -> str | None:
        """An option on the command line beats a variable."""
        return self.control if GIVEN_FLAGS.get().isdisjoint({"--state-dir", "--pid"}) else None

    def gates(self) -> list[LiveGate]:
        """Returns at least one."""
        if not self.gateway and "--control" in GIVEN_FLAGS.get():
            bad_input("--state-dir and --pid name a gate on this machine; leave out --control")
        state = state_dir(self.state_dir)
        try:
            gates = find_gates(state, self.gateway, self.control_ca)
        except LiveError as error:
            bad_input(error)
        gates = [gate for gate in gates if self.pid is None or gate.name == str(self.pid)]
        if not gates:
            which = "no gate" if self.pid is None else f"no gate with the PID {self.pid}"
            hint = "Repeat the gate's --state-dir, or give a gateway's --control"
            bad_input(f"{which} is running with the state folder {state}. {hint}")
        return gates


def fail(error: LiveError) -> NoReturn:
    if error.status is None or error.status >= 500:
        stop(error, Exit.INCONCLUSIVE)
    stop(error, Exit.DOES_NOT_HOLD if error.status in (404, 409) else Exit.BAD_INPUT)


def as_text(value: object) -> str:
    """Keeps printable ASCII and escapes the rest, since it may come from a sandbox."""
    return "".join(c if " " <= c <= "~" else ascii(c)[1:-1] for c in str(value))


def describe_gate(gate: LiveGate) -> str:
    about = gate.call("GET", "/v1/gate")
    what = f"run {about['command'][0]} in {about['folder']}" if about["command"] else about["kind"]
    return as_text(f"{gate.name} ({what})")


def describe_entry(entry: dict[str, Any], gate: str | None = None) -> str:
    """Shows all of it. The sandbox's own text comes last on each line, so it hides nothing."""
    state = "waiting" if entry["waiting"] else "refused; an allow lets a retry pass"
    if answer := entry["answer"]:
        verb = "allowed" if answer["allowed"] else "denied"
        state = f"{verb} for this {answer['for']} by {answer['by']}"
    size = entry["size"]
    labels = [f"{name}={value}" for name, value in (entry["labels"] or {}).items()]
    rows = [
        ("sandbox", " ".join([entry["sandbox"], *labels, *([f"of {gate}"] if gate else [])])),
        ("host", f"{entry['host']} port {entry['port']}"),
        ("request", " ".join(filter(None, (entry["method"], entry["url"])))),
        *(("acts as", method) for method in entry["overrides"]),
        *(("header", header) for header in entry["headers"]),
        *(("does", action) for action in entry["actions"]),
        ("secrets", ", ".join(entry["secrets"]) or "none"),
        ("size", "not known" if size is None else f"{size:,} bytes"),
        *(("note", note) for note in entry["notes"]),
        ("rule", entry["rule"]),
    ]
    lines = [f"{entry['id']}  {state}", *(f"  {label:8} {text}" for label, text in rows)]
    return "\n".join(map(as_text, lines))
