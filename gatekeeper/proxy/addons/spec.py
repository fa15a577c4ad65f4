"""What `--addon FILE|NAME[@HOST,...]` says."""

import os
from pathlib import Path
from typing import NamedTuple, Self

import gatekeeper
from gatekeeper.policy import BadName
from gatekeeper.policy.errors import Invalid
from gatekeeper.policy.targets import HostPattern, parse_host_pattern
from gatekeeper.proxy.addons.builtin import BUILT_IN, NOT_OFFERED


class AddonError(Exception):
    """An addon cannot be loaded. The text says why."""


class AddonSpec(NamedTuple):
    name: str
    path: Path | None  # It is None for one of mitmproxy's own.
    hosts: tuple[HostPattern, ...]  # If there are none, it covers every host.

    @classmethod
    def parse(cls, text: str) -> Self:
        what, at, hosts = text.strip().rpartition("@")
        if not at or hosts.endswith(".py"):  # Any @ is then part of a path.
            what, at = text.strip(), ""
        patterns = tuple(_pattern(host.strip(), what) for host in hosts.split(",")) if at else ()
        if "/" in what or what.endswith(".py"):
            path = Path(os.path.expanduser(what)).absolute()
            if not path.is_file():
                raise AddonError(f"--addon {what}: there is no such file")
            return cls(path.stem, path, patterns)
        # A bare name never means a file in the working folder: the sandbox may write there.
        shipped, module = _shipped(), what.replace("_", "").replace("-", "")
        if module in BUILT_IN:
            return cls(module, None, patterns)
        if module in NOT_OFFERED:
            raise AddonError(f"--addon {what} is not offered: {NOT_OFFERED[module]}")
        if (name := what.replace("_", "-")) not in shipped:
            raise AddonError(
                f"--addon {what}: no such addon is shipped. "
                f"Choose from {', '.join(shipped)}, or mitmproxy's {', '.join(BUILT_IN)}; "
                f"for a file, write ./{what}.py"
            )
        return cls(name, shipped[name], patterns)

    def covers(self, host: str) -> bool:
        return not self.hosts or any(
            each.kind == "any" or each.matches(host) for each in self.hosts
        )

    def names(self, pattern: HostPattern) -> bool:
        """Says whether the operator asked for this addon at such hosts in particular."""
        return any(each.kind != "any" and each.overlaps(pattern) for each in self.hosts)


def _pattern(text: str, addon: str) -> HostPattern:
    try:
        return parse_host_pattern(text)
    except (Invalid, BadName):
        raise AddonError(
            f"--addon {addon}: {text!r} is not a host. "
            "Write a.example, *.a.example or .a.example, with no scheme or port"
        ) from None


def _shipped() -> dict[str, Path]:
    package = Path(gatekeeper.__file__).parent
    folder = package / "_addons" if (package / "_addons").is_dir() else package.parent / "addons"
    return {path.stem.replace("_", "-"): path for path in sorted(folder.glob("*.py"))}
