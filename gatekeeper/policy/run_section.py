"""A policy's `run:` section, which describes the sandbox that `gatekeeper run` makes."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import PurePath

from gatekeeper.policy.errors import Invalid

PROJECT_HOME = "project"  # As `home:`, this asks for a folder of its own for each working folder.
ANY_COMMAND = ""


class Discovery(StrEnum):
    """What `run` finds on the user's machine, and adds to the policy."""

    REGISTRIES = "registries"
    GIT = "git"


@dataclass(frozen=True)
class RunSection:
    home: str = ""
    agent: str = ""
    discover: tuple[Discovery, ...] = ()
    env: tuple[str, ...] = ()  # Each is NAME or NAME=VALUE.
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()
    publish: tuple[tuple[int, int], ...] = ()  # Each is the host's port and the sandbox's.
    host_ports: tuple[int, ...] = ()
    args: tuple[tuple[str, str], ...] = ()  # Each is a command's name and one argument.
    where: str = field(default="", compare=False)

    def __bool__(self) -> bool:
        return self != RunSection()

    def extended(self, later: "RunSection") -> "RunSection":
        """Lists add up. The later section decides the home, a variable or a published port."""
        variables = {item.partition("=")[0]: item for item in self.env + later.env}
        return RunSection(
            home=later.home or self.home,
            agent=later.agent or self.agent,
            discover=_unique(self.discover + later.discover),
            env=tuple(variables.values()),
            read=_unique(self.read + later.read),
            write=_unique(self.write + later.write),
            hide=_unique(self.hide + later.hide),
            publish=tuple(dict(self.publish + later.publish).items()),
            host_ports=_unique(self.host_ports + later.host_ports),
            args=self.args + later.args,
            where=later.where or self.where,
        )

    def arguments_for(self, program: str) -> list[str]:
        return [arg for name, arg in self.args if name in (ANY_COMMAND, PurePath(program).name)]


def _unique[T](items: tuple[T, ...]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(items))


def parse_port(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) <= 5 and 0 < int(text) < 65536):
        raise Invalid(f"{text!r} is not a port", "Write a number from 1 to 65535.")
    return int(text)


def parse_published(text: str) -> tuple[int, int]:
    outer, colon, inner = text.partition(":")
    return parse_port(outer), parse_port(inner if colon else outer)
