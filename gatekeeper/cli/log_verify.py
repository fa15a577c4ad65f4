"""`gatekeeper log --verify` and `--print-key`."""

import os
from contextlib import closing
from pathlib import Path

import msgspec
import typer
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from gatekeeper import state
from gatekeeper.audit.chain import signing_key
from gatekeeper.audit.integrity import Integrity, Report, verify
from gatekeeper.audit.logs import Logs
from gatekeeper.audit.reader import AuditError
from gatekeeper.cli.options import Exit, Format, bad_input, refusing
from gatekeeper.policy.errors import printable


def print_key(state_dir: Path | None) -> None:
    key = _key_in(state.state_dir(state_dir))
    form = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    print(key.public_bytes(*form).decode(), end="")


def verify_logs(
    paths: list[Path], rotated: bool, state_dir: Path | None, key_file: Path | None, output: Format
) -> None:
    folder = state.state_dir(state_dir)
    key = _read_key(key_file) if key_file else _key_in(folder)
    with refusing(AuditError), closing(Logs(paths, rotated)) as logs:
        reports = {files[-1].name: verify(files, key, folder) for files in logs.each_log}
    if output is Format.JSON:
        print(msgspec.json.encode(reports).decode())
    else:
        for name, report in reports.items():
            for line in _describe(name, report):
                print(printable(line))
    outcomes = {report.outcome for report in reports.values()}
    if Integrity.TAMPERED in outcomes:
        raise typer.Exit(Exit.DOES_NOT_HOLD)
    if outcomes != {Integrity.INTACT}:
        raise typer.Exit(Exit.INCONCLUSIVE)


def _describe(name: str, report: Report) -> list[str]:
    if report.outcome is Integrity.INTACT:
        span = f"from {report.started} up to the stop at {report.closed}"
        return [f"{name}: {report.lines:,} lines are intact, {span}"]
    label = "tampered" if report.outcome is Integrity.TAMPERED else "cannot tell"
    return [f"{each.file}:{each.line}: {label}: {each.problem}" for each in report.findings]


def _key_in(folder: Path) -> Ed25519PublicKey:
    with refusing(state.StateError):
        # Reading the key would otherwise make a new one, which has signed nothing.
        if not os.path.exists(folder / "placeholder.key"):
            bad_input(f"{folder} holds no key. Give the gate's --state-dir, or a --public-key")
        return signing_key(state.placeholder_key(folder)).public_key()


def _read_key(path: Path) -> Ed25519PublicKey:
    try:
        key = serialization.load_pem_public_key(path.read_bytes())
    except OSError as error:
        bad_input(f"cannot read --public-key {path}: {error.strerror}")
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        bad_input(f"{path} is not a key from `gatekeeper log --print-key`")
    return key
