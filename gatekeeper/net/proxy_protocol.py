"""Reads the header in which a load balancer names its client: the PROXY protocol, v1 and v2."""

from ipaddress import IPv4Address, IPv6Address

from gatekeeper.net.buffered_reader import BufferedReader

_V1_START, _V1_MOST_BYTES = b"PROXY ", 107
_V2_START = b"\r\n\r\n\0\r\nQUIT\n"
_V2_LOCAL, _V2_PROXY = 0x20, 0x21
_V2_UNSPECIFIED = 0x00
# The keys are TCP over IPv4 and over IPv6. Each has the size of one address.
_V2_FAMILIES: dict[int, tuple[type[IPv4Address | IPv6Address], int]] = {
    0x11: (IPv4Address, 4),
    0x21: (IPv6Address, 16),
}
_V1_FAMILIES: dict[str, type[IPv4Address | IPv6Address]] = {
    "TCP4": IPv4Address,
    "TCP6": IPv6Address,
}


async def read_client_address(reader: BufferedReader) -> str | None:
    """Take the header. Return None if it names nobody, as in a health check. Raises ValueError."""
    while not reader.data.startswith((_V1_START, _V2_START)):
        if not (_V1_START.startswith(reader.data) or _V2_START.startswith(reader.data)):
            raise ValueError("there is no header")
        await reader.more()
    address = await (_read_v1(reader) if reader.data.startswith(_V1_START) else _read_v2(reader))
    if isinstance(address, IPv6Address):
        address = address.ipv4_mapped or IPv6Address(address.packed)
    return None if address is None else str(address)


async def _read_v1(reader: BufferedReader) -> IPv4Address | IPv6Address | None:
    while (end := reader.data.find(b"\r\n", 0, _V1_MOST_BYTES)) < 0:
        if len(reader.data) >= _V1_MOST_BYTES:
            raise ValueError("the header is too long")
        await reader.more()
    match reader.take(end + 2)[:end].decode("ascii").split(" "):
        case [_, "UNKNOWN", *_]:
            return None
        case [_, family, source, _, _, _] if family in _V1_FAMILIES:
            return _V1_FAMILIES[family](source)
    raise ValueError("the header is malformed")


async def _read_v2(reader: BufferedReader) -> IPv4Address | IPv6Address | None:
    start = await reader.read(len(_V2_START) + 4)
    command, family = start[-4:-2]
    if command not in (_V2_LOCAL, _V2_PROXY):
        raise ValueError("the version or command is unknown")
    rest = await reader.read(int.from_bytes(start[-2:]))
    if command == _V2_LOCAL or family == _V2_UNSPECIFIED:
        return None
    if family not in _V2_FAMILIES:
        raise ValueError("the connection is not TCP")
    kind, size = _V2_FAMILIES[family]
    if len(rest) < 2 * size + 4:  # Two addresses and two ports come first.
        raise ValueError("the header is too short")
    return kind(rest[:size])
