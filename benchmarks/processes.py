"""Starting, metering and stopping the processes under test (Linux)."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

LOOPBACK = "127.0.0.1"
TOOLS = Path(__file__).parents[1] / ".tools"
# The proxy under test has a core to itself; the client and the origin share the rest.
_CORES = sorted(os.sched_getaffinity(0))
PROXY_CORES = {_CORES[-1]}
LOAD_CORES = set(_CORES[:-1]) or PROXY_CORES


class BenchError(Exception):
    """Something did not start or gave a wrong answer, so there is no figure."""


def program(name: str) -> str:
    folders = [str(Path(sys.executable).parent), str(TOOLS / "bin"), *os.get_exec_path()]
    folders += ["/usr/sbin", "/usr/lib/squid"]
    if found := shutil.which(name, path=os.pathsep.join(folders)):
        return found
    raise BenchError(f"{name} is not installed; see docs/contributing/benchmarks.md")


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


@dataclass
class Process:
    child: subprocess.Popen[bytes]
    output: Path

    def wait_for(self, text: str) -> str:
        """Everything printed, once it holds `text`."""
        self._wait(lambda: text in self._printed())
        return self._printed()

    def wait_for_port(self, port: int) -> None:
        def accepts() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex((LOOPBACK, port)) == 0

        self._wait(accepts)

    def _wait(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + 60
        while not ready():
            if self.child.poll() is not None or time.monotonic() > deadline:
                raise BenchError(f"{self.output.stem} did not start:\n{self._printed()[-2000:]}")
            time.sleep(0.005)

    def _printed(self) -> str:
        return self.output.read_text(errors="replace")

    def tree(self) -> list[int]:
        """The process and its descendants, such as Squid's certificate helpers."""
        parents = {}
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                parents[int(stat.parent.name)] = int(stat.read_bytes().rsplit(b")")[-1].split()[1])
        found = [self.child.pid]
        for member in found:
            found += [pid for pid, parent in parents.items() if parent == member]
        return found

    def cpu_seconds(self) -> float:
        """User and system time of all threads, from the scheduler's nanosecond count."""
        # This is the clock id of clock_getcpuclockid(3), which Python does not wrap.
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in self.tree())

    def rss_mib(self) -> float:
        pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in self.tree())
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


async def settled_cpu(process: Process) -> float:
    """CPU time once the proxy is quiet, so that late closes and log flushes count too."""
    now = process.cpu_seconds()
    for _ in range(50):
        await asyncio.sleep(0.03)
        before, now = now, process.cpu_seconds()
        if now - before < 0.001:
            break
    return now


@contextmanager
def running(
    command: list[str],
    output: Path,
    cores: set[int],
    env: Mapping[str, str] | None = None,
    stop: signal.Signals = signal.SIGTERM,
    cwd: Path | None = None,
) -> Iterator[Process]:
    """Runs `command` without the caller's environment, whose settings would change the result."""
    with output.open("wb") as sink:
        child = subprocess.Popen(
            [program("taskset"), "--cpu-list", ",".join(map(str, cores)), *command],
            stdin=subprocess.DEVNULL,
            stdout=sink,
            stderr=sink,
            env={"PATH": os.defpath, "PYTHONUNBUFFERED": "1", **(env or {})},
            cwd=cwd,
            start_new_session=True,
        )
    try:
        yield Process(child, output)
    finally:
        child.send_signal(stop)
        try:
            child.wait(10)
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            child.wait()


@contextmanager
def profiled(pid: int, file: Path, folder: Path) -> Iterator[None]:
    """Samples `pid` into `file` as collapsed stacks, without pausing it."""
    command = [program("py-spy"), "record", "--pid", str(pid), "--output", str(file)]
    command += ["--format", "raw", "--rate", "500", "--nonblocking"]
    with running(command, folder / "py-spy.out", LOAD_CORES, stop=signal.SIGINT) as spy:
        spy.wait_for("Sampling process")
        yield
