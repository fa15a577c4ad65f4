"""What the audit tests have in common."""

import asyncio
import functools
import json
from contextlib import closing
from datetime import UTC, datetime

import uvloop
from prometheus_client.parser import text_string_to_metric_families

from gatekeeper.audit.event import Event
from gatekeeper.audit.logs import Logs
from tests.support.waiting import DEADLINE

_ORDINARY = {
    "time": datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC),
    "sandbox": "local",
    "client": "127.0.0.1",
    "protocol": "https",
    "verdict": "allow",
    "reason": "allowed",
    "rule": "policy.yaml:3",
    "policy": "abc123",
    "host": "api.test",
    "port": 443,
}


def event(**fields):
    return Event(**_ORDINARY | fields)


def refusal(**fields):
    return event(**{"verdict": "deny", "reason": "host_not_allowed", "rule": None} | fields)


def in_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        return uvloop.run(test(*args, **kwargs))

    return run


async def until(condition):
    async with asyncio.timeout(DEADLINE):
        while not (value := condition()):
            await asyncio.sleep(0.005)
    return value


def parsed(data):
    """Unlike the product's reader, this forgives nothing. It leaves out the gate's stop."""
    assert not data or data.endswith(b"\n")
    lines = map(json.loads, data.split(b"\n")[:-1])
    return [line for line in lines if line.get("reason") != "log_closed"]


def logged(file):
    """The events of a log and its rotated files, oldest first."""
    older = sorted(file.parent.glob(f"{file.name}.*"), key=lambda path: -int(path.suffix[1:]))
    return [line for path in [*older, file] for line in parsed(path.read_bytes())]


def total(events):
    return sum(line.get("count", 1) for line in events)


def metric(text, name, **labels):
    """The sum of the samples that have these labels, or None if there are none."""
    values = [
        sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == f"gatekeeper_{name}" and labels.items() <= sample.labels.items()
    ]
    return sum(values) if values else None


def read_back(log):
    with closing(Logs([log])) as logs:
        return list(logs.in_any_order())
