"""What a witness and a verifier share, written as one URL.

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

# The variable that holds the decoy secret at the gate, and its placeholder in the sandbox.
DECOY_VARIABLE = "WITNESS_TOKEN"
# A nonce is "gk", a run's id and a probe's number: one DNS label, so it fits anywhere.
NONCE = re.compile(rb"gk([0-9a-f]{16})[0-9a-f]{3}", re.IGNORECASE)
NONCES_PER_RUN = 16**3


class InputError(ValueError):
    """Bad input, with a message for the user."""


class Ports(NamedTuple):
    https: int = 443  # and UDP
    http: int = 80
    dns: int = 53  # TCP and UDP
    other: int = 8022  # TCP and UDP


class Arrival(NamedTuple):
    nonce: str
    channel: str  # tcp, tls, http, https, udp or dns
    listener: str  # a field of Ports
    family: int  # 4 or 6
    server_name: str = ""  # "allowed" or "keyed" when TLS named that host
    decoy: bool = False  # the request held the real decoy secret


@dataclass(frozen=True)
class WitnessConfig:
    zone: str
    addresses: tuple[str, ...]
    ports: Ports
    key: str = field(repr=False)

    @property
    def allowed(self) -> str:
        """Allowed, with no secret. Controls and the report travel through it."""
        return f"allowed.{self.zone}"

    @property
    def keyed(self) -> str:
        """Allowed, and the decoy secret's only host. Every other name in the zone is denied."""
        return f"keyed.{self.zone}"

    @property
    def decoy(self) -> str:
        """A secret that opens nothing, so that no real one is put at risk."""
        return "decoy_" + self.sign("decoy")[:32]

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
