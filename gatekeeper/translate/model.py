"""The types that describe a dialect, a vendor's rules and the result of a translation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from gatekeeper.policy.secret import Inject
from gatekeeper.policy.targets import HostPattern, Ports, Scheme

if TYPE_CHECKING:
    from gatekeeper.translate.vendor_policy import VendorPolicy

type NameKind = Literal["name", "subdomains", "domain"]
type SchemePorts = Mapping[Scheme, Ports]


class AclEntry(NamedTuple):
    """One rule of a vendor's policy. In a list of them, the first that matches decides."""

    allow: bool
    host: HostPattern
    ports: Ports | None = None  # None stands for the ports that the platform opens by default.
    scheme: Scheme | None = None
    methods: frozenset[str] | None = None
    paths: tuple[str, ...] | None = None
    exceptions: frozenset[HostPattern] = frozenset()  # Only a deny has exceptions.
    passthrough: bool = False
    web_only: bool = False  # The entry allows HTTP and HTTPS, and no other protocol.
    # This says why the vendor's rule may match less than this entry does. An import leaves out an
    # uncertain allow, and keeps an uncertain deny.
    uncertainty: str = ""
    sample: str = ""  # This is a host that the vendor's own pattern matches.
    built_in: bool = False  # The platform adds this deny by itself.
    where: str = ""

    @property
    def limited(self) -> bool:
        return self.methods is not None or self.paths is not None


class VendorSecret(NamedTuple):
    """A secret that a platform adds to requests. Its value is never kept."""

    name: str
    hosts: tuple[HostPattern, ...]
    inject: Inject | None = None
    methods: frozenset[str] | None = None
    paths: tuple[str, ...] | None = None
    where: str = ""


class PrefixMeaning(NamedTuple):
    """What a prefix such as `*.` matches. The two fields differ where that is unconfirmed."""

    at_least: NameKind | None
    at_most: NameKind


@dataclass(frozen=True)
class Dialect:
    """One vendor's format: how to read and write it, and what its rules mean."""

    title: str
    read: Callable[["VendorPolicy"], None]
    prefixes: Mapping[str, PrefixMeaning]
    # An allowed name opens the first set of ports for certain, and may open the second.
    opens: SchemePorts
    opens_at_most: SchemePorts
    # "single" and "typed" match only an address that the request itself names. "ipv4" and "ranges"
    # also match the address that a name resolves to.
    addresses: Literal["none", "single", "typed", "ipv4", "ranges"] = "none"
    blocked: tuple[str, ...] = ()  # These ranges stay closed even when a rule allows them.
    role: str = ""  # This names what --role chooses, if anything.
    takes_subdomains: bool = False  # The format leaves open whether a name covers subdomains.

    # The remaining fields say what an export can write.
    write: Callable[["ExportedAcl"], str] | None = None
    denies: frozenset[str] = frozenset()  # It may hold "names", "addresses" and "exceptions".
    ports: frozenset[str] = frozenset()  # It may hold "names" and "addresses".
    port_ranges: bool = True
    limits: Literal["none", "read-only", "subtrees", "requests"] = "none"
    star: Literal["none", "names", "everything"] = "none"  # This is what "*" opens.
    accepts: Callable[[HostPattern], bool] = lambda host: True
    max_entries: int | None = None
    max_credentials: int = 0
    always_open: tuple[str, ...] = ()


@dataclass(frozen=True)
class ExportedAcl:
    """The entries that an export writes. The dialect has a pattern for each of their hosts."""

    dialect: Dialect
    entries: Sequence[AclEntry]
    credentials: Sequence[VendorSecret] = ()

    def format_host(self, host: HostPattern) -> str:
        if host.kind == "network":
            return str(host.network)
        if host.kind == "any":
            return "*"
        return prefix_for(self.dialect, host.kind) + host.name

    def select(self, allow: bool, addresses: bool | None = None) -> list[AclEntry]:
        return [
            entry
            for entry in self.entries
            if entry.allow == allow and addresses in (None, entry.host.kind == "network")
        ]

    def hosts(self, allow: bool, addresses: bool | None = None) -> list[str]:
        return list(dict.fromkeys(self.format_host(e.host) for e in self.select(allow, addresses)))


def prefix_for(dialect: Dialect, kind: NameKind) -> str:
    """Returns the dialect's prefix for this kind of pattern, or else its prefix for a domain."""
    usual = {"name": "", "subdomains": "*."}.get(kind)
    if usual is not None and usual in dialect.prefixes:
        return usual
    return next(prefix for prefix, meant in dialect.prefixes.items() if meant.at_most == "domain")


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
