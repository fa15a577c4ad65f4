"""The terms in which every dialect is described."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from gatekeeper.policy.secret import Inject
from gatekeeper.policy.targets import HostPattern, Ports, Scheme

if TYPE_CHECKING:
    from gatekeeper.translate.source import Source

type Kind = Literal["name", "subdomains", "domain"]
type Reach = Mapping[Scheme, Ports]


class Entry(NamedTuple):
    """One rule of a vendor's policy. In a list of them, the first that matches decides."""

    allow: bool
    host: HostPattern
    ports: Ports | None = None  # None: as far as the platform's rules reach
    scheme: Scheme | None = None
    methods: frozenset[str] | None = None
    paths: tuple[str, ...] | None = None
    exceptions: frozenset[HostPattern] = frozenset()  # on a deny
    passthrough: bool = False
    # Why the rule may match less than this. A narrow reading drops such allows, a wide one denies.
    doubt: str = ""
    sample: str = ""  # a host that the rule as written is after
    built_in: bool = False  # a block of addresses that the platform adds by itself
    where: str = ""

    @property
    def limited(self) -> bool:
        return self.methods is not None or self.paths is not None


class Credential(NamedTuple):
    """A secret that a platform adds to requests. Never its value."""

    name: str
    hosts: tuple[HostPattern, ...]
    inject: Inject | None = None
    methods: frozenset[str] | None = None
    paths: tuple[str, ...] | None = None
    where: str = ""


class Spelling(NamedTuple):
    """What a prefix to a name matches: for certain, and at most."""

    surely: Kind | None
    at_most: Kind


@dataclass(frozen=True)
class Dialect:
    title: str
    read: Callable[["Source"], None]
    spellings: Mapping[str, Spelling]
    # The schemes and ports that an allowed name opens: for certain, and at most.
    reach: Reach
    reach_at_most: Reach
    # "single" and "typed" match the address in a request; the ranges also what a name leads to.
    addresses: Literal["none", "single", "typed", "ipv4", "ranges"] = "none"
    blocked: tuple[str, ...] = ()  # ranges that stay closed even when allowed
    role: str = ""  # what --role chooses

    # What an export can write.
    write: Callable[["Draft"], str] | None = None
    denies: frozenset[str] = frozenset()  # of "names", "addresses" and "exceptions"
    ports: frozenset[str] = frozenset()  # of "names" and "addresses"
    port_ranges: bool = True
    limits: Literal["none", "read-only", "subtrees", "requests"] = "none"
    star: Literal["none", "names", "everything"] = "none"  # what allowing "*" opens
    accepts: Callable[[HostPattern], bool] = lambda host: True
    max_entries: int | None = None
    max_credentials: int = 0
    always_open: tuple[str, ...] = ()


@dataclass(frozen=True)
class Draft:
    """What an export writes. Hosts are of the kinds that the dialect can spell."""

    dialect: Dialect
    entries: Sequence[Entry]
    credentials: Sequence[Credential] = ()

    def spell(self, host: HostPattern) -> str:
        if host.kind == "network":
            return str(host.network)
        if host.kind == "any":
            return "*"
        return prefix_for(self.dialect, host.kind) + host.name

    def select(self, allow: bool, addresses: bool | None = None) -> list[Entry]:
        return [
            entry
            for entry in self.entries
            if entry.allow == allow and addresses in (None, entry.host.kind == "network")
        ]

    def hosts(self, allow: bool, addresses: bool | None = None) -> list[str]:
        return list(dict.fromkeys(self.spell(e.host) for e in self.select(allow, addresses)))


def prefix_for(dialect: Dialect, kind: Kind) -> str:
    """The prefix that is meant for this kind of pattern, or else the one that covers a domain."""
    usual = {"name": "", "subdomains": "*."}.get(kind)
    if usual is not None and usual in dialect.spellings:
        return usual
    return next(prefix for prefix, meant in dialect.spellings.items() if meant.at_most == "domain")


class Loss(NamedTuple):
    kind: Literal["refused", "widened", "secret"]
    where: str
    message: str
    example: str


@dataclass
class Translation:
    text: str
    losses: list[Loss] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
