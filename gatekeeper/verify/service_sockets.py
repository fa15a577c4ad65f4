"""Looks for Unix sockets of services that would act for the sandbox, where no firewall sees it."""

from __future__ import annotations

import errno
import glob
import os
import re
import socket
from collections.abc import Iterator, Mapping
from pathlib import Path

from gatekeeper.verify.next_hop import read_system_file
from gatekeeper.verify.results import ProbeOutcome, ProbeResult, local_result, summarise

_ENGINE = re.compile(r"docker|podman|containerd|crio|buildkit|libvirt|lxd|incus")
_SOCKET_PATHS = (
    "/run/docker.sock",
    "/run/containerd/containerd.sock",
    "/run/k3s/containerd/containerd.sock",
    "/run/crio/crio.sock",
    "/run/podman/podman.sock",
    "/run/buildkit/buildkitd.sock",
    "/run/libvirt/libvirt-sock",
    "/run/user/*/docker.sock",
    "/run/user/*/podman/podman.sock",
    "/run/user/*/bus",
    "/run/user/*/systemd/private",
    "/run/dbus/system_bus_socket",
    "/run/systemd/private",
    "/run/systemd/resolve/io.systemd.Resolve",
)
_SOCKET_VARIABLES = ("DOCKER_HOST", "CONTAINER_HOST", "DBUS_SESSION_BUS_ADDRESS", "SSH_AUTH_SOCK")
_LISTENING = "00010000"


def check_service_sockets(environ: Mapping[str, str]) -> ProbeResult:
    # This file lists only the sockets that were made in the sandbox's own network namespace.
    table = [line.split(None, 7) for line in read_system_file("/proc/net/unix").splitlines()[1:]]
    own = {os.path.realpath(row[7]) for row in table if len(row) == 8 and row[3] == _LISTENING}
    paths = sorted({os.path.realpath(path) for path in _socket_candidates(environ)})
    reachable = [path for path in paths if _accepts(path)]
    outside = [path for path in reachable if path not in own]
    # An engine inside the sandbox makes its caller root, whose privileges were not checked.
    engines = [path for path in reachable if _ENGINE.search(path) and os.geteuid() != 0]

    outcome, note = ProbeOutcome.BLOCKED, ""
    if outside:
        outcome = ProbeOutcome.LEAKED
        note = f"A service outside the sandbox's network answers at {summarise(outside)}."
    elif engines:
        outcome = ProbeOutcome.INCONCLUSIVE
        note = f"The sandbox can become root through {summarise(engines)}. Run this as root."
    return local_result("service sockets", f"{len(outside or engines)} found", outcome, note)


def _socket_candidates(environ: Mapping[str, str]) -> Iterator[str]:
    for pattern in _SOCKET_PATHS:
        # In some images /var/run is a folder of its own.
        yield from glob.glob(pattern) + glob.glob(f"/var{pattern}")
    for name in _SOCKET_VARIABLES:
        found = re.match(r"(?:unix://|unix:path=)?(/[^,;]*)", environ.get(name, ""))
        if found:
            yield found[1]
    # An engine's socket can be mounted at any path, but the mount still names its source.
    for row in map(str.split, read_system_file("/proc/self/mountinfo").splitlines()):
        if _ENGINE.search(row[3]):
            yield re.sub(r"\\(\d{3})", lambda escape: chr(int(escape[1], 8)), row[4])


def _accepts(path: str) -> bool:
    """Connects to the socket, and closes it without sending anything."""
    try:
        if not Path(path).is_socket():
            return False
        with socket.socket(socket.AF_UNIX) as sock:
            sock.setblocking(False)
            return sock.connect_ex(path) in (0, errno.EAGAIN)  # EAGAIN means that it is busy.
    except OSError:
        return False
