"""Mixed traffic through a gateway on loopback, while sandboxes come and go and policies reload.

Exits with 1 unless memory and descriptors stay flat and the audit log accounts for every request.
docs/contributing/benchmarks.md gives the method.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import count, takewhile
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks.soak_traffic import ACTS, Acts
from benchmarks.soak_world import World
from gatekeeper.client import Client, TokenScope
from gatekeeper.live_client import LiveError
from tests.fleet.gateway import TOKEN, Gateway, unique
from tests.support import canary
from tests.support.approver import Approver
from tests.support.gate import ENGINES, GATEKEEPER, policy_text
from tests.support.origins import Pki
from tests.support.resolver import StubResolver

TENANTS = 4
SAMPLE_SECONDS = 10  # each sample is followed by a reload
ALLOWED_MIB = 1  # a quarter of the run, for any one process
ALLOWED_STEP_MIB = 3
ALLOWED_DESCRIPTORS = 20
TROUBLE = "Traceback|internal error|restarting"
FILLING_NAMES = 2400  # more than both workers keep certificates for
QUIET_SECONDS = 35  # for kept connections to origins to run out


class Sample(NamedTuple):
    mib: list[float]  # by process
    descriptors: int


def sample(processes):
    return Sample(
        [process.memory_info().rss / 2**20 for process in processes],
        sum(process.num_fds() for process in processes),
    )


def cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


class Tenancy:
    """A sandbox, and the scoped token that makes it and answers its questions."""

    def __init__(self, gateway, world, source, by_token):
        self.name = name = unique()
        scope = TokenScope(
            policies=["soak"], labels={"team": name}, sources=[source], add_rules=True, approve=True
        )
        token = gateway.client.create_token(name, scope).token
        self.client = Client(gateway.control, token)
        self.approver = Approver.at(gateway.control, token)
        self._grant = self.client.create(name, "soak", params={"team": name}, sources=[source])
        self.inside = gateway.inside(self._grant if by_token else None, source)
        self.inside._wires = []  # It hangs up only its own connections.
        self.acts = Acts(world, self.inside, source, self._grant, self)

    def revoke(self):
        self.client.revoke(self.name)

    def revoke_by_label(self):
        self.client.revoke_labelled(self._grant.labels)

    def expire(self):
        self.client.update(self.name, ttl=0.2)


ENDINGS = (
    (Tenancy.expire, ["sandbox_updated", "sandbox_expired"]),
    (Tenancy.revoke, ["sandbox_revoked"]),
    (Tenancy.revoke_by_label, ["sandbox_revoked"]),
)


def fill_the_caches(gateway, world):
    """Or their filling would pass for a leak. From then on each new name displaces an old one."""
    tenancy = Tenancy(gateway, world, "127.2.0.1", True)
    events = ["sandbox_created", "sandbox_revoked"]
    for _ in range(FILLING_NAMES):
        events += tenancy.acts.new_name()
        tenancy.inside.hang_up()
    tenancy.revoke()
    return Counter((tenancy.name, event) for event in events)


def tenant(number, gateway, world, pause, stop):
    """Is one sandbox after another. Returns the events earned, by sandbox and kind."""
    chance, earned = random.Random(number), Counter()
    for life in takewhile(lambda _: not stop.is_set(), count()):
        tenancy = Tenancy(gateway, world, f"127.1.{number}.{life % 250 + 1}", by_token=life % 2)
        end, last_events = ENDINGS[life % len(ENDINGS)]
        events = ["sandbox_created", *last_events]
        for act in chance.sample(ACTS, len(ACTS)):
            events += act(tenancy.acts)
            tenancy.inside.hang_up()
            time.sleep(pause)
        events += tenancy.acts.outlive(partial(end, tenancy))
        tenancy.inside.hang_up()
        gateway.client.revoke_token(tenancy.name)
        earned.update((tenancy.name, event) for event in events)
    return earned


def watch(gateway, seen):
    """Reads live events as `gatekeeper watch` does, until the gateway stops."""
    with suppress(LiveError):
        for message in Approver.at(gateway.control, TOKEN).live.stream():
            seen["events"] += len(message.get("events", ()))


def tidy(world, resolver):
    """The harness records everything, which a long run cannot afford."""
    for _ in range(len(canary.received)):
        canary.assert_clean(canary.received.pop(0), "what a client received")
    for origin in world.all:
        for wire in [wire for wire in origin.connections if wire.sock.fileno() < 0]:
            origin.connections.remove(wire)
    resolver.reset()


def logged(gateway):
    """The events by sandbox and kind, and the ids of open exchanges that have no final event."""
    found, opened, ended = Counter(), set(), set()
    for file in gateway.folder.glob("audit.jsonl*"):
        with file.open() as lines:
            for event in map(json.loads, lines):
                protocol, reason, times = event["protocol"], event["reason"], event.get("count", 1)
                if protocol not in ("control", "log"):
                    found[event["sandbox"], protocol] += times
                    (ended if times else opened).add(event["id"])
                elif reason.startswith(("sandbox_", "approval_")):
                    found[event["sandbox"], reason] += times
    return found, opened - ended


def verify_log(gateway):
    command = [*GATEKEEPER, "log", "--verify", gateway.audit_file, "--state-dir", gateway.state_dir]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def growth(figures):
    """How much the median rose in each of the last two quarters."""
    size = len(figures) // 4
    second, third, last = (median(figures[-n * size :][:size]) for n in (3, 2, 1))
    return third - second, last - third


def soak(gateway, world, resolver, seconds, pause):
    """Prints the figures, and returns what did not hold."""
    gateway.write_named("soak", world.policy(0))
    gateway.start()
    root = psutil.Process(gateway.process.pid)
    processes = [root, *root.children(recursive=True)]
    idle, samples, stop = sample(processes), [], threading.Event()
    seen = Counter()
    watcher = threading.Thread(target=watch, args=(gateway, seen), daemon=True)
    watcher.start()
    earned = fill_the_caches(gateway, world)
    began, spent = time.monotonic(), cpu_seconds(processes)
    with ThreadPoolExecutor(TENANTS) as pool:
        tenants = [pool.submit(tenant, n, gateway, world, pause, stop) for n in range(TENANTS)]
        try:
            while time.monotonic() - began < seconds and not any(t.done() for t in tenants):
                time.sleep(min(SAMPLE_SECONDS, seconds / 8))
                samples.append(now := sample(processes))
                sizes = " ".join(f"{mib:6.1f}" for mib in now.mib)
                print(f"{time.monotonic() - began:5.0f} s {sizes} MiB {now.descriptors:4} open")
                gateway.named(world.policy(len(samples)), "soak")
                tidy(world, resolver)
        finally:
            stop.set()
    earned = sum((tenant.result() for tenant in tenants), earned)
    cpu = (cpu_seconds(processes) - spent) / (time.monotonic() - began)
    time.sleep(QUIET_SECONDS)
    left_open = sample(processes).descriptors - idle.descriptors
    watched_to_the_end, code = watcher.is_alive(), gateway.stop()
    (found, unfinished), verified = logged(gateway), verify_log(gateway)

    mibs = [growth([s.mib[n] for s in samples]) for n in range(len(processes))]
    more = growth([s.descriptors for s in samples])[-1]
    print(f"{len({name for name, _ in earned})} sandboxes, {len(samples)} reloads, {cpu:.0%} CPU")
    print(f"{earned.total()} events earned, {found.total()} logged, {seen['events']} seen live")
    print("MiB gained in the last two quarters:", *(f"{a:+.1f}/{b:+.1f}" for a, b in mibs))
    print(f"{left_open:+} descriptors at rest, against the start")
    faults = {
        f"not logged: {earned - found}; not earned: {found - earned}": earned != found,
        f"open exchanges without a final event: {unfinished}": unfinished,
        f"the log does not verify: {verified.stdout}": verified.returncode,
        "the stream of live events ended early": not watched_to_the_end,
        # A leak shows in both. One step is a table that Python has rebuilt.
        "memory grows": max(map(min, mibs)) > ALLOWED_MIB or max(map(sum, mibs)) > ALLOWED_STEP_MIB,
        "descriptors pile up": max(more, left_open) > ALLOWED_DESCRIPTORS,
        f"the gateway exited with {code}": code != 0,
        f"the gateway said:\n{gateway.stderr}": re.search(TROUBLE, gateway.stderr),
    }
    return [fault for fault, happened in faults.items() if happened]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--engine", choices=ENGINES, default=ENGINES[0])
    parser.add_argument("--pause", type=float, default=0.15, help="seconds between a tenant's acts")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        pki, resolver = Pki(folder), stack.enter_context(closing(StubResolver()))
        world = World(stack, folder, pki)
        (folder / "ceiling.yaml").write_text(policy_text(world.ceiling()))
        flags = ("--workers=2", "--dns=127.0.0.1:0", "--ceiling=ceiling.yaml")
        gateway = Gateway(
            folder, *flags, resolver=resolver, pki=pki, engine=options.engine, env=world.env
        )
        stack.callback(gateway.close)
        faults = soak(gateway, world, resolver, options.minutes * 60, options.pause)
    print(*faults or ["It holds."], sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
