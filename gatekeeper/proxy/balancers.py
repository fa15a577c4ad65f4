"""Takes the client's address from a PROXY header, if a named load balancer has connected."""

from collections.abc import Sequence
from ipaddress import ip_address

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.identity import Network
from gatekeeper.net.proxy_protocol import read_client_address
from gatekeeper.proxy.connection import ClientConnection, Handler
from gatekeeper.reasons import Reason


async def serve_behind(
    balancers: Sequence[Network], handler: Handler, connection: ClientConnection
) -> None:
    """Anyone else's header reaches the handler, which refuses it as a bad request."""
    peer = ip_address(connection.client_info.address)
    if any(peer in network for network in balancers):
        # A balancer's own address is no sandbox's, or all its clients would pass for that one.
        connection.sandbox = connection.client_info.sandbox = None
        try:
            address = await read_client_address(connection.reader)
        except ValueError as error:
            raise Refusal(Reason.BAD_REQUEST, f"a PROXY header must come first: {error}") from None
        if address is not None:
            connection.identify_by_address(address)
    await handler(connection)
