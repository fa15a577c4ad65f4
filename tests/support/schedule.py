"""Which tests only `make test-all` runs, which share a worker, and in what order.

Dealt out singly, tests make every worker start every shared server, and all the workers reach the
tests that wait for deadlines together, which leaves the cores idle.
"""

from collections import Counter
from zlib import crc32

import pytest

from tests.support.gate import ENGINES

# A single test can be marked `slow` too.
_SLOW = (
    # Large transfers and crowds.
    "tests/faults/test_crowds.py",
    "tests/gate/test_memory.py",
    # Containers, and networks of several hosts.
    "tests/deploy/",
    "tests/verify/test_layouts.py",
    # Clusters of replicas.
    "tests/fleet/test_outages.py",
    "tests/fleet/test_replicas.py",
    "tests/fleet/test_teams.py",
    # Vendors' programs.
    "tests/agents/",
    "tests/run/test_day.py",
    "tests/run/test_desktop.py",
    "tests/translate/test_validators.py",
    # The manual's commands, each typed into a fresh shell.
    "tests/docs/test_commands.py",
)
# Whole, each of these would keep one worker busy after the others have finished.
_PARTS = {"tests/run": 3, "tests/fleet": 2}


def mark_slow(item):
    if item.nodeid.startswith(_SLOW):
        item.add_marker(pytest.mark.slow)


def _engine(item):
    return item.callspec.params.get("engine") if hasattr(item, "callspec") else None


def _group(item):
    """Its rank and name. A folder stays together for its session-wide fixtures, or else a file."""
    file = item.nodeid.partition("::")[0]
    folder = file.rpartition("/")[0]
    if mark := item.get_closest_marker("xdist_group"):
        return 0, mark.args[0]
    for *_, fixture in item._fixtureinfo.name2fixturedefs.values():
        if fixture.scope == "session" and fixture.baseid == folder:
            return 1, f"{folder}-{crc32(file.encode()) % _PARTS.get(folder, 1)}"
    # An engine at a time, since a change of engine restarts the shared gate.
    engine = _engine(item) or ENGINES[0]
    return 2 + ENGINES.index(engine), f"{file}-{engine}"


def arrange(items):
    groups = {item: _group(item) for item in items}
    sizes = Counter(groups.values())
    for item, (rank, name) in groups.items():
        if rank:
            item.add_marker(pytest.mark.xdist_group(name))
    # A file of few tests has slow ones. Ending on the quick files lets the workers end together.
    items.sort(key=lambda item: (groups[item][0], sizes[groups[item]], groups[item][1]))
