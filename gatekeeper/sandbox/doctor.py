"""Checks what `run` needs of this machine, and gives the remedy for each lack."""

import os
import platform
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from gatekeeper.sandbox import inside
from gatekeeper.sandbox.host import NO_UNIX_SOCKETS, SetupError, find_program
from gatekeeper.sandbox.syscalls import seccomp_filter
from gatekeeper.state import StateError, placeholder_key

_SYSCTLS = Path("/proc/sys")
_TIMEOUT_SECONDS = 60
_BWRAP_OPTIONS = ("--bind-fd", "--disable-userns")
# Each family of distributions has its command, and its own names for some of Debian's packages.
_INSTALLERS: dict[str, tuple[str, dict[str, str]]] = {
    "debian": ("apt-get install", {}),
    "fedora": ("dnf install", {"iproute2": "iproute", "libseccomp2": "libseccomp"}),
    "suse": ("zypper install", {}),
    "arch": ("pacman -S", {"libseccomp2": "libseccomp"}),
    "alpine": ("apk add", {"libseccomp2": "libseccomp"}),
}
_IN_A_CONTAINER = "In a container, use `gatekeeper serve` with `gatekeeper firewall` instead"
_TRY_NAMESPACES = "from gatekeeper.sandbox.network import isolate; isolate()"
_TRY_FIREWALL = "from gatekeeper.sandbox.network import enter; enter()"


class Status(StrEnum):
    OK = "ok"
    LIMITED = "limited"  # `run` works without this.
    FAILED = "failed"
    NOT_CHECKED = "not_checked"


class DoctorFinding(NamedTuple):
    check: str
    status: Status
    detail: str = ""
    remedy: str = ""


def diagnose(state: Path) -> Iterator[DoctorFinding]:
    failed: set[str] = set()
    # Each check is followed by those that must have passed for its result to mean anything.
    checks: list[tuple[str, Callable[[], DoctorFinding | None], str]] = [
        ("bubblewrap", _bubblewrap, ""),
        ("nftables", lambda: _program("nft", "nftables"), ""),
        ("iproute2", lambda: _program("ip", "iproute2"), ""),
        ("libseccomp", _libseccomp, ""),
        ("state_folder", lambda: _state_folder(state), ""),
        ("namespaces", _namespaces, "iproute2"),
        ("firewall", _firewall, "namespaces nftables"),
        ("sandbox", _sandbox, "bubblewrap libseccomp firewall"),
        ("unix_sockets", _unix_sockets, ""),
        ("suspending", _suspending, ""),
    ]
    for name, check, needs in checks:
        if lacking := failed.intersection(needs.split()):
            finding = DoctorFinding(
                name, Status.NOT_CHECKED, f"it needs {', '.join(sorted(lacking))}"
            )
        else:
            finding = (check() or DoctorFinding(name, Status.OK))._replace(check=name)
        if finding.status in (Status.FAILED, Status.NOT_CHECKED):
            failed.add(name)
        yield finding


def apparmor_profile() -> str:
    """It attaches to the `gatekeeper` script, so that other Python programs gain nothing."""
    program = sys.executable if sys.argv[0].endswith("__main__.py") else sys.argv[0]
    # AppArmor reads the path as a pattern. An octal escape keeps any other byte literal.
    path = re.sub(rb"[^\w/.-]", lambda m: b"\\%03o" % m[0][0], bytes(Path(program).resolve()))
    template = Path(__file__).with_name("apparmor.profile").read_text()
    return template.replace("@PROGRAM@", path.decode())


def _failed(detail: str, remedy: str) -> DoctorFinding:
    return DoctorFinding("", Status.FAILED, detail, remedy)


def _install(package: str) -> str:
    with suppress(OSError):
        release = platform.freedesktop_os_release()
        for family in release["ID"], *release.get("ID_LIKE", "").split():
            if family in _INSTALLERS:
                command, names = _INSTALLERS[family]
                return f"sudo {command} {names.get(package, package)}"
    return f"Install the {package} package"


def _program(name: str, package: str) -> DoctorFinding | None:
    try:
        find_program(name, package)
    except SetupError:
        return _failed(f"{name} was not found", _install(package))
    return None


def _bubblewrap() -> DoctorFinding | None:
    if missing := _program("bwrap", "bubblewrap"):
        return missing
    # Distributions add these options to older versions, so the version says too little.
    usage = subprocess.run([find_program("bwrap", "bubblewrap"), "--help"], capture_output=True)
    if lacking := [name for name in _BWRAP_OPTIONS if name.encode() not in usage.stdout]:
        remedy = f"Update it, to 0.10 or later if need be: {_install('bubblewrap')}"
        return _failed(f"this bwrap lacks {' and '.join(lacking)}", remedy)
    return None


def _libseccomp() -> DoctorFinding | None:
    try:
        seccomp_filter(unix_sockets=True)
    except SetupError as error:
        return _failed(str(error), _install("libseccomp2"))
    return None


def _state_folder(state: Path) -> DoctorFinding | None:
    remedy = "Make it yours, or set GATEKEEPER_STATE_DIR to a folder that is"
    try:
        placeholder_key(state)
    except StateError as error:
        return _failed(str(error), remedy)
    return None if os.access(state, os.W_OK) else _failed(f"{state} is not writable", remedy)


def _namespaces() -> DoctorFinding | None:
    if not (error := _error_of("-c", _TRY_NAMESPACES)):
        return None
    for name, value in ("user.max_user_namespaces", 15000), ("kernel.unprivileged_userns_clone", 1):
        if _sysctl(name) == "0":
            save = f"echo {name}={value} | sudo tee -a /etc/sysctl.d/60-gatekeeper.conf"
            return _failed(f"{name} is 0", f"{save} && sudo sysctl --system")
    if _sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1":
        own = [sys.executable, "-m", "gatekeeper"] if sys.argv[0].endswith(".py") else sys.argv[:1]
        file = "/etc/apparmor.d/gatekeeper"
        save = f"{shlex.join(own)} doctor --apparmor-profile | sudo tee {file}"
        load = f"sudo apparmor_parser --replace {file}"
        return _failed("AppArmor restricts user namespaces", f"{save} && {load}")
    return _failed(error.partition(". ")[0], _IN_A_CONTAINER)


def _firewall() -> DoctorFinding | None:
    if error := _error_of("-c", _TRY_FIREWALL):
        return _failed(error, "sudo modprobe -a nf_tables nft_chain_nat nft_redir nft_reject_inet")
    return None


def _sandbox() -> DoctorFinding | None:
    with tempfile.TemporaryDirectory(prefix="gatekeeper-doctor-") as scratch:
        (work := Path(scratch, "work")).mkdir()
        (policy := Path(scratch, "policy.yaml")).write_text("version: 1\n")
        options = "--policy", str(policy), "--state-dir", f"{scratch}/state"
        error = _error_of("-m", "gatekeeper", "run", *options, "--", "true", folder=work)
    return _failed(error, _IN_A_CONTAINER) if error else None


def _unix_sockets() -> DoctorFinding | None:
    if inside.can_scope_sockets():
        return None
    remedy = "Boot a kernel with Landlock ABI 9 or later, and `landlock` in its lsm= list"
    return DoctorFinding("", Status.LIMITED, NO_UNIX_SOCKETS, remedy)


def _suspending() -> DoctorFinding | None:
    if _sysctl("kernel.yama.ptrace_scope") != "3":
        return None
    remedy = "Set kernel.yama.ptrace_scope to 2 or less in /etc/sysctl.d, and reboot"
    return DoctorFinding(
        "", Status.LIMITED, "ptrace is off, so Ctrl-Z cannot suspend a run", remedy
    )


def _sysctl(name: str) -> str | None:
    with suppress(OSError):
        return _SYSCTLS.joinpath(*name.split(".")).read_text().strip()
    return None


def _error_of(*arguments: str, folder: Path | None = None) -> str | None:
    """Runs Python with the arguments, in a process that may enter namespaces."""
    variables = {k: v for k, v in os.environ.items() if not k.startswith("GATEKEEPER_")}
    try:
        done = subprocess.run(
            [sys.executable, "-P", *arguments],
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"it did not end within {_TIMEOUT_SECONDS} s"
    if not done.returncode:
        return None
    said = done.stderr.rpartition(f"{SetupError.__name__}: ")[2]
    return " ".join(said.split()) or f"exit code {done.returncode}"
