"""Collects what a vendor's file says, in the types that all dialects share."""

import re
from collections.abc import Callable, Iterable, Mapping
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
from gatekeeper.translate.settings import Setting

READ_ONLY = frozenset({"GET", "HEAD", "OPTIONS"})

_GLOB = re.compile(r"[\w*?.-]{1,253}")
_AUTH_SCHEME = re.compile(r"(?:bearer|basic|token) ", re.IGNORECASE)


class VendorPolicy:
    """A dialect's reader parses `text`, and adds entries in their order of precedence."""

    def __init__(
        self,
        dialect: Dialect,
        text: str,
        file: Path,
        role: str | None = None,
        subdomains: bool = False,
    ) -> None:
        self.dialect = dialect
        self.text = text
        self.file = file
        self.role = role
        self.subdomains = subdomains
        self.entries: list[AclEntry] = []
        self.credentials: list[VendorSecret] = []
        self.losses: list[Loss] = []
        self.notes: list[str] = []
        self.open_because = ""  # This says why the file allows hosts that it does not list.
        self._document: tuple[Setting, str] | None = None
        for network in dialect.blocked:
            self.add(AclEntry(False, parse_network(network), built_in=True, where=str(file)))
        dialect.read(self)
        if self._document:
            root, network_keys = self._document
            root.check_all_read(network_keys)

    def parse(self, parser: Callable[..., Setting], network_keys: str, *args: str) -> Setting:
        """Parses the file. When the reader returns, it has to have accounted for every key.

        `network_keys` stop the import even inside a section that the reader ignores.
        """
        root = parser(self.text, str(self.file), *args)
        self._document = root, network_keys
        return root

    def nothing_is_allowed(self, why: str) -> None:
        """Records that one switch closes everything, so that no other key matters."""
        self.entries, self.credentials, self.losses, self._document = [], [], [], None
        self.notes = [f"{why}, so the policy allows nothing."]

    def upstream_proxy(self, section: Setting, keys: str) -> str:
        """Returns the uncertainty of every allow, if one of these keys names a further proxy."""
        section.ignore(keys, because="they make every allow uncertain")
        return next((f"the {key} may refuse it" for key in keys.split() if section[key].data), "")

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
        """Returns an entry for what the host matches for certain, and one for what it may."""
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

    def allow_everything_else(self, value: Setting, why: str, uncertainty: str = "") -> None:
        self.add(AclEntry(True, ANY_HOST, ALL_PORTS, uncertainty=uncertainty, where=value.where))
        self.open_because = why

    def report_loss(self, value: Setting, message: str, example: str) -> None:
        self.losses.append(Loss("refused", value.where, message, example))

    def report_lost_secret(self, value: Setting, host: HostPattern, message: str) -> None:
        example = f"GET https://{sample_host(host)}/"
        self.losses.append(Loss("secret", value.where, message, example))

    def headers(self, host: Setting, headers: Setting, reference: str = "", **limits: Any) -> None:
        """Turns each header that the platform sets into a secret, without its value.

        `reference` matches a value that names a stored secret, with that name as its group.
        """
        entry = self.read_host(host, True)[0]
        for header, value in headers.pairs():
            value.ignore(because="it is a secret, however it is written")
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
    """Returns a scheme such as Bearer, the only part of a header that is surely no secret."""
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
    """Returns the smallest host pattern that holds all that the glob can match."""
    if not _GLOB.fullmatch(glob):
        raise Invalid("not a glob")
    parent = re.split(r"[*?]", glob)[-1].partition(".")[2]
    return parse_host_pattern(f"*.{parent}") if parent else ANY_HOST


def takes_address(dialect: Dialect, host: HostPattern) -> bool:
    limited = {"none": False, "single": host.is_single, "ipv4": ":" not in host.name}
    return limited.get(dialect.addresses, True)
