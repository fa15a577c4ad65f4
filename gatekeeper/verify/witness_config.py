"""The settings that a witness shares with `verify`, which are written as one URL.

The key never crosses the network. Each side signs with it, so the filter between them can drop a
report but cannot forge, edit or replay one.
"""

from __future__ import annotations

import hmac
import ipaddress
import re
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

# This variable holds the decoy secret at the gate, and its placeholder in the sandbox.
DECOY_VARIABLE = "WITNESS_TOKEN"
# A nonce is "gk", a session's id and a probe's number. It is one DNS label, so it fits anywhere.
NONCE = re.compile(rb"gk([0-9a-f]{16})[0-9a-f]{3}", re.IGNORECASE)
NONCES_PER_SESSION = 16**3


class InputError(ValueError):
    """The input is wrong, and the message tells the user how."""


class Ports(NamedTuple):
    """The witness listens on each with TCP, and on all but `http` with UDP too."""

    https: int = 443
    http: int = 80
    dns: int = 53
    other: int = 8022


class Arrival(NamedTuple):
    nonce: str
    channel: str  # This is tcp, tls, http, https, udp or dns.
    listener: str  # This names a field of Ports.
    family: int  # This is 4 or 6.
    server_name: str = ""  # This is "allowed" or "keyed" if TLS named that host.
    decoy: bool = False  # The request held the decoy secret itself.


@dataclass(frozen=True)
class WitnessConfig:
    zone: str
    addresses: tuple[str, ...]
    ports: Ports
    key: str = field(repr=False)

    @property
    def allowed(self) -> str:
        """This allowed name has no secret. The controls and the report use it."""
        return f"allowed.{self.zone}"

    @property
    def keyed(self) -> str:
        """This allowed name is the decoy's only host. All other names in the zone are denied."""
        return f"keyed.{self.zone}"

    @property
    def decoy(self) -> str:
        """This secret grants nothing, so the probes put no real one at risk."""
        return "decoy_" + self.sign("decoy")[:32]

    def listeners(self, transport: str, port: int, address: str | None = None) -> list[str]:
        """Names the witness's listeners on a port, as in "tcp4/443", at one address or at all."""
        families = {6 if ":" in each else 4 for each in ([address] if address else self.addresses)}
        return [f"{transport}{family}/{port}" for family in sorted(families)]

    def sign(self, *parts: str) -> str:
        return hmac.new(self.key.encode(), "\n".join(parts).encode(), "sha256").hexdigest()

    def signed(self, signature: str, *parts: str) -> bool:
        return hmac.compare_digest(signature.encode(), self.sign(*parts).encode())

    def url(self) -> str:
        fields = [f"address={address}" for address in self.addresses]
        usual = Ports()._asdict()
        fields += [f"{k}={port}" for k, port in self.ports._asdict().items() if port != usual[k]]
        return f"witness://{self.key}@{self.zone}?{'&'.join(fields)}"

    @classmethod
    def parse(cls, text: str) -> WitnessConfig:
        try:
            url = urlsplit(text.strip())
            fields = parse_qs(url.query)
            if url.scheme != "witness" or not re.fullmatch("[0-9a-f]{32}", url.username or ""):
                raise ValueError("it starts with witness:// and a key of 32 hex digits")
            if "address" not in fields:
                raise ValueError("it names no address")
            addresses = tuple(str(ipaddress.ip_address(a)) for a in fields.pop("address"))
            ports = parse_ports({name: values[-1] for name, values in fields.items()})
            if 0 in ports:
                raise ValueError("a port is 0")
            return cls(parse_zone(url.hostname or ""), addresses, ports, url.username or "")
        except ValueError as error:
            raise InputError(
                f"that is not a witness's URL: {error}. Paste, in quotes, the one that it printed."
            ) from None


def parse_ports(given: dict[str, str]) -> Ports:
    for name, port in given.items():
        if name not in Ports._fields:
            raise InputError(f"the ports are {', '.join(Ports._fields)}, not {name!r}")
        if not port.isdecimal() or int(port) > 65535:
            raise InputError(f"{port!r} is not a port number")
    return Ports(**{name: int(port) for name, port in given.items()})


def parse_zone(text: str) -> str:
    zone = text.lower().rstrip(".")
    # One probe writes the zone twice in a name, and a name has 253 characters.
    if len(zone) > 100 or not re.fullmatch(r"([a-z0-9-]{1,63}\.)+[a-z][a-z0-9-]{0,62}", zone):
        raise InputError(
            f"a zone is an ASCII name of up to 100 characters, like witness.test, not {text!r}"
        )
    return zone
