"""The gate's address, as a sandbox reaches it."""

from dataclasses import dataclass, field
from ipaddress import ip_address
from urllib.parse import quote, unquote

from gatekeeper.environment.errors import ExportError
from gatekeeper.policy import BadName, format_authority, is_address, parse_authority


@dataclass(frozen=True, slots=True)
class GateAddress:
    host: str
    port: int
    user: str = ""
    password: str = field(default="", repr=False)
    tls: bool = False  # This is true for a gateway's --listen-tls port.

    @classmethod
    def parse(cls, url: str) -> "GateAddress":
        """Reads `[http://][USER:PASSWORD@]HOST:PORT[/]`. Errors leave the password out."""
        scheme, _, rest = url.strip().rpartition("://")
        login, _, authority = rest.removesuffix("/").rpartition("@")
        if scheme.lower() not in ("", "http"):
            raise ExportError(f"the gate's URL starts with http://, as in http://{authority}")
        try:
            host, port = parse_authority(authority, 80 if scheme else None)
        except BadName as error:
            raise ExportError(
                f"{authority!r} is no address for the gate ({error}). "
                "Give one with --advertise http://HOST:PORT"
            ) from None
        if is_address(host) and ip_address(host).is_unspecified:
            raise ExportError(
                f"a sandbox cannot connect to {authority}. "
                f"Say where it reaches the gate with --advertise http://HOST:{port}"
            )
        user, _, password = login.partition(":")
        return cls(host, port, unquote(user), unquote(password))

    @property
    def url(self) -> str:
        login = f"{quote(self.user, safe='')}:{quote(self.password, safe='')}@"
        authority = format_authority(self.host, self.port)
        return f"{'https' if self.tls else 'http'}://{login if login != ':@' else ''}{authority}"
