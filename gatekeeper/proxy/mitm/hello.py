"""The complete parser of a TLS ClientHello."""

from mitmproxy.proxy.layers.tls import parse_client_hello

_CLIENT_HELLO = 1


def read(data: bytes) -> tuple[str | None, list[int]] | None:
    """Returns the server name and the extensions' types, once all has come. Raises ValueError."""
    hello = parse_client_hello(data)
    if hello is None:
        return None
    if data[5] != _CLIENT_HELLO:
        raise ValueError
    return hello.sni, [kind for kind, _ in hello.extensions]
