"""What the size of a policy costs: time to load it, and time to decide."""

import gc
import random
import time
from ipaddress import IPv4Address
from pathlib import Path
from typing import Literal

from benchmarks.processes import BenchError
from gatekeeper.policy import Policy, load

type Question = tuple[Literal["https", "tcp"], str, int, bool]

SMALL, LARGE = 100, 100_000
_QUESTIONS = 20_000
_NETWORKS = IPv4Address("11.0.0.0")  # only ever decided upon, never dialled


def entries(count: int) -> str:
    """Allow entries. Of every ten: six names, two wildcards, one with paths, one CIDR."""

    def entry(n: int) -> str:
        match n % 10:
            case 0:
                return f"tcp://{_NETWORKS + n * 256}/24:22"
            case 1:
                return f"{{host: api.team{n}.test, methods: [GET], paths: [/repos/team{n}/**]}}"
            case 2 | 3:
                return f'"*.team{n}.test"'
            case _:
                return f"www.team{n}.test"

    return "".join(f"  - {entry(n)}\n" for n in range(count))


def _questions(count: int) -> list[Question]:
    """Destinations from all over the policy, with their verdicts. No two are alike."""
    rng = random.Random(0)
    asked: list[Question] = []
    for serial in range(_QUESTIONS // 4):
        n = rng.randrange(count // 10) * 10
        asked += [
            ("https", f"h{serial}.team{n + 2}.test", 443, True),
            ("https", f"h{serial}.cdn.team{n + 3}.test", 443, True),
            ("https", f"h{serial}.team{n + 4}.test", 443, False),
            ("tcp", str(_NETWORKS + n * 256 + serial % 256), 1024 + serial, False),
        ]
    return asked


def _decision_micros(policy: Policy, asked: list[Question]) -> float:
    start = time.thread_time()
    for scheme, host, port, expected in asked:
        site = policy.site(scheme, host, port)
        decision = site.decision if scheme == "tcp" else site.decide(("GET",), "/repos/app")
        if decision.allowed != expected:
            raise BenchError(f"wrong verdict for {scheme}://{host}:{port}: {decision.reason}")
    return (time.thread_time() - start) * 1e6 / len(asked)


def measure(count: int, folder: Path) -> tuple[float, float]:
    """Seconds to load `count` rules, and microseconds for a decision that no cache can answer."""
    file = folder / "rules.yaml"
    file.write_text(f"version: 1\nallow:\n{entries(count)}")
    start = time.perf_counter()
    policy = load(file)
    seconds, asked = time.perf_counter() - start, _questions(count)
    gc.collect()  # Otherwise some runs would also pay for collecting the policy before this one.
    return seconds, _decision_micros(policy, asked)
