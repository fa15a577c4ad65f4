"""Results, and the targets that they are held to."""

import statistics
from dataclasses import dataclass, field

GATE, ENGINE, SQUID, MITMDUMP = "gatekeeper", "gatekeeper-mitmproxy", "squid", "mitmdump"
PEEKING = "squid-peeking"  # for comparison only: targets are held to the cheaper Squid
RUNTIME = "sandbox-runtime"
BASELINE = "baseline"  # another checkout of gatekeeper
LABELS = {
    GATE: "gatekeeper",
    BASELINE: "baseline",
    ENGINE: "gatekeeper, mitmproxy engine",
    SQUID: "Squid",
    PEEKING: "Squid, peeking",
    RUNTIME: "sandbox-runtime",
    MITMDUMP: "mitmdump",
}


@dataclass
class Figure:
    """One quantity, sampled for each proxy. Lower is better."""

    key: str
    title: str
    unit: str
    samples: dict[str, list[float]] = field(default_factory=dict)

    def add(self, proxy: str, value: float) -> None:
        self.samples.setdefault(proxy, []).append(value)

    @property
    def medians(self) -> dict[str, float]:
        return {proxy: statistics.median(values) for proxy, values in self.samples.items()}


@dataclass(frozen=True)
class Target:
    """With a peer: at least so many times cheaper than it. Without: a ceiling on the figure."""

    must: float
    aim: float | None = None
    peer: str | None = None

    def met(self, value: float, bound: float) -> bool:
        return value >= bound if self.peer else value < bound


_DOWNLOAD = [Target(2, 3, SQUID)]
TARGETS = {
    "session": [Target(1.5, 2, SQUID)],
    "events": [Target(1.4, 2, SQUID)],
    "occasional": [Target(1.1, 1.5, SQUID)],
    "prompt": [Target(1.7, 2, SQUID)],
    "mix": [Target(1.35, 2, SQUID)],
    "connection": [Target(1.2, 1.6, SQUID)],
    "request": [Target(1.4, 2, SQUID), Target(15, None, MITMDUMP)],
    "http2": [Target(1.5, 2, MITMDUMP)],
    "download-random": _DOWNLOAD,
    "download-text": _DOWNLOAD,
    "scrubbed-random": _DOWNLOAD,
    "scrubbed-text": _DOWNLOAD,
    "gzip-ratio": [Target(1.25)],
    "secrets": [Target(3)],
    "relay": _DOWNLOAD,
    "sse": [Target(1)],
    "idle-10000": [Target(700, 400)],
    "idle-refused": [Target(0.01)],  # not one in ten thousand
    "idle-growth": [Target(1.25)],
    "rules-ratio": [Target(1.5)],
    "rules-load": [Target(3)],
    "reload": [Target(1, 0.3)],
    "neighbours-wait": [Target(100, 25)],
    "neighbours-failed": [Target(0.01)],
    "neighbours-lost": [Target(5, 0.01)],
    "neighbours-memory": [Target(512, 384)],
    "accounting": [Target(1.05)],
    "start": [Target(1)],
}


@dataclass(frozen=True)
class Verdict:
    figure: Figure
    target: Target
    value: float

    @property
    def outcome(self) -> str:
        if not self.target.met(self.value, self.target.must):
            return "missed"
        return (
            "aim met" if self.target.aim and self.target.met(self.value, self.target.aim) else "met"
        )


def verdicts(figures: list[Figure]) -> list[Verdict]:
    """Judges the default engine against every target whose two sides were measured."""
    found = []
    for figure in figures:
        medians = figure.medians
        for target in TARGETS.get(figure.key, []) if GATE in medians else []:
            if target.peer is None:
                found.append(Verdict(figure, target, medians[GATE]))
            elif target.peer in medians:
                found.append(Verdict(figure, target, medians[target.peer] / medians[GATE]))
    return found
