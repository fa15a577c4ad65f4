"""Collects what a vendor's file says, in the terms that all dialects share."""

import re
from collections.abc import Iterable, Mapping
from ipaddress import ip_network
from pathlib import Path
from typing import Any

from gatekeeper.policy.errors import Invalid
from gatekeeper.policy.loading.params import NAME
from gatekeeper.policy.secret import Inject
from gatekeeper.policy.targets import (
    ALL_PORTS,
    ANY_HOST,
    HostPattern,
    parse_host_pattern,
    parse_network,
)
from gatekeeper.translate.model import AclEntry, Dialect, Loss, PrefixMeaning, VendorSecret
from gatekeeper.translate.ranges import sample_host
from gatekeeper.translate.syntax import Setting

READ_ONLY = frozenset({"GET", "HEAD", "OPTIONS"})

_GLOB = re.compile(r"[\w*?.-]{1,253}")
_AUTH_SCHEME = re.compile(r"(?:bearer|basic|token) ", re.IGNORECASE)


class VendorPolicy:
    """A shape reads `text`, and adds entries in the order in which they take precedence."""

    def __init__(self, dialect: Dialect, text: str, file: Path, role: str | None = None) -> None:
        self.dialect = dialect
        self.text = text
        self.file = file
        self.role = role
        self.entries: list[AclEntry] = []
        self.credentials: list[VendorSecret] = []
        self.losses: list[Loss] = []
        self.notes: list[str] = []
        for network in dialect.blocked:
            self.add(AclEntry(False, parse_network(network), built_in=True, where=str(file)))
        dialect.read(self)

    def document(self, parser: Any, *args: str) -> Setting:
        root: Setting = parser(self.text, str(self.file), *args)
        return root

    def add(self, *entries: AclEntry) -> None:
        self.entries += entries

    def hosts(self, values: Iterable[Setting], allow: bool, **fields: Any) -> None:
        for value in values:
            self.add(*self.read_host(value, allow, **fields))

    def read_host(
        self,
        value: Setting,
        allow: bool,
        prefixes: Mapping[str, PrefixMeaning] | None = None,
        **fields: Any,
    ) -> list[AclEntry]:
        """The entries for a host: what it matches for certain, and what it may match."""
        prefixes = prefixes or self.dialect.prefixes
        interpretations = value.parse(
            lambda text: self._interpretations(text, prefixes), "a host name, an address or a range"
        )
        given_uncertainty = fields.pop("uncertainty", "")
        return [
            AclEntry(
                allow,
                host,
                uncertainty=given_uncertainty or uncertainty,
                sample=sample,
                where=value.where,
                **fields,
            )
            for host, uncertainty, sample in interpretations
        ]

    def _interpretations(
        self, text: str, prefixes: Mapping[str, PrefixMeaning]
    ) -> list[tuple[HostPattern, str, str]]:
        title = self.dialect.title
        if text == "*":
            known = "*." in prefixes
            return [(ANY_HOST, "" if known else f"* is not a wildcard in {title}", "")]
        prefix = next((each for each in ("**.", "*.", ".") if text.startswith(each)), "")
        name = text.removeprefix(prefix)
        if "*" in name or "?" in name:
            return [
                (_enclosing_pattern(text), "gatekeeper has no such wildcard", _glob_example(text))
            ]
        host = _host(name)
        if host.kind == "network" and not prefix:
            return [(host, "" if takes_address(self.dialect, host) else _unknown_form(title), "")]
        if host.kind != "name":
            raise Invalid("not a name")
        if prefix not in prefixes:
            return [(parse_host_pattern(text.removeprefix("**")), _unknown_form(title), "")]
        at_least, at_most = prefixes[prefix]
        found = [(host._replace(kind=at_least), "", "")] if at_least else []
        if at_least != at_most:
            uncertainty = f"which names {title} matches with {prefix}{host} is unconfirmed"
            found.append((host._replace(kind=at_most), uncertainty, ""))
        return found

    def allow_everything_else(self, value: Setting, why: str) -> None:
        self.add(AclEntry(True, ANY_HOST, ALL_PORTS, where=value.where))
        self.notes.append(f'{why}, so the policy allows "*". Narrow it.')

    def report_loss(self, value: Setting, message: str, example: str) -> None:
        self.losses.append(Loss("refused", value.where, message, example))

    def report_lost_secret(self, value: Setting, host: HostPattern, message: str) -> None:
        example = f"GET https://{sample_host(host)}/"
        self.losses.append(Loss("secret", value.where, message, example))

    def headers(self, host: Setting, headers: Setting, reference: str = "", **limits: Any) -> None:
        """Headers that the platform sets. Each becomes a secret, and its value is left behind.

        `reference` matches a value that names a stored secret, with that name as its group.
        """
        entry = self.read_host(host, True)[0]
        for header, value in headers.pairs():
            text = value.data.strip() if isinstance(value.data, str) else ""
            named = reference and re.fullmatch(reference, text.removeprefix(_scheme(text)))
            name = named[1] if named else f"{entry.host.name}_{header}".upper()
            self.credential(value, name, [entry], header, _scheme(text), **limits)

    def credential(
        self,
        value: Setting,
        name: str,
        hosts: list[AclEntry],
        header: str = "",
        prefix: str = "",
        **limits: Any,
    ) -> None:
        if any(entry.uncertainty for entry in hosts) or prefix != _scheme(prefix):
            self.report_lost_secret(value, hosts[0].host, "declare this secret by hand")
            return
        variable = re.sub(r"\W", "_", name, flags=re.ASCII)
        variable = variable if NAME.fullmatch(variable) else f"_{variable}"
        inject = Inject(header.lower(), prefix + "{secret}") if header else None
        patterns = tuple(entry.host for entry in hosts)
        self.credentials.append(
            VendorSecret(variable, patterns, inject, where=value.where, **limits)
        )


def _scheme(text: str) -> str:
    """The only part of a header's value that is known not to be secret."""
    match = _AUTH_SCHEME.match(text)
    return match[0] if match else ""


def _unknown_form(title: str) -> str:
    return f"{title} is not known to read this form"


def _host(text: str) -> HostPattern:
    if "/" not in text:
        return parse_host_pattern(text)
    try:
        return parse_network(str(ip_network(text, strict=False)))
    except ValueError:
        raise Invalid("not a range") from None


def _glob_example(glob: str) -> str:
    return parse_host_pattern(re.sub(r"\*+|\?", "x", glob.removeprefix("."))).name


def _enclosing_pattern(glob: str) -> HostPattern:
    """The smallest pattern of ours that holds all that a glob can match."""
    if not _GLOB.fullmatch(glob):
        raise Invalid("not a glob")
    parent = re.split(r"[*?]", glob)[-1].partition(".")[2]
    return parse_host_pattern(f"*.{parent}") if parent else ANY_HOST


def takes_address(dialect: Dialect, host: HostPattern) -> bool:
    limited = {"none": False, "single": host.is_single, "ipv4": ":" not in host.name}
    return limited.get(dialect.addresses, True)
