"""Parses `--limit NAME=VALUE`, and refuses a limit that could have no effect."""

from dataclasses import fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from gatekeeper.cli.options import Texts, bad_input, pairs
from gatekeeper.cli.units import count, seconds, size
from gatekeeper.limits import Limits


def parse_limits(items: Texts) -> dict[str, Any]:
    kinds: dict[str, Any] = {field.name: field.type for field in fields(Limits)}
    values: dict[str, Any] = {}
    for name, text in pairs(items, "--limit").items():
        name = name.replace("-", "_")
        if name not in kinds:
            near = ", ".join(get_close_matches(name, kinds) or kinds)
            bad_input(f"no limit is named {name!r}; try {near}")
        if name in values:
            bad_input(f"--limit names {name!r} twice")
        parse = seconds if kinds[name] is float else size if name.endswith("_bytes") else count
        values[name] = parse(text, f"the limit {name}")
        if not values[name]:
            bad_input(f"the limit {name} has to be above zero, not {text!r}")
    return values


def check_limits(
    given: dict[str, Any], *, has_addons: bool, log_rotates: bool, gateway: bool, drains: bool
) -> None:
    unused: dict[str, str] = {}
    if not has_addons:
        unused |= dict.fromkeys(("addon_body_bytes", "addon_timeout"), "without an --addon")
    if not log_rotates:
        of_files = ("audit_file_bytes", "audit_files", "audit_share_bytes")
        unused |= dict.fromkeys(of_files, "unless the log is a file")
    if not gateway:
        unused["audit_share_bytes"] = "on a gate with one sandbox"
    if not drains:
        unused["drain_timeout"] = "here, where the gate ends with its command"
    # One sandbox of a gateway can hold at most half of the total.
    most = Limits(**given).held_total_bytes // (2 if gateway else 1)
    for name in ("held_body_bytes", "prompt_bytes", "addon_body_bytes"):
        if given.get(name, 0) > most:
            unused[name] = f"above {most:,} bytes; raise held_total_bytes too"
    if "connections" in given:
        from gatekeeper.server.tuning import room_for_connections

        if given["connections"] > (room := room_for_connections()):
            unused["connections"] = f"above {room:,}; raise the limit on open files (ulimit -Hn)"
    for name in sorted(given.keys() & unused):
        bad_input(f"the limit {name} has no effect {unused[name]}")


def is_rotated(log: Path | None) -> bool:
    """Standard output, pipes and devices are not rotated."""
    if log is None or log.is_relative_to("/proc") or log.parent in (Path("/dev"), Path("/dev/fd")):
        return False
    return log.is_file() or not log.exists()
