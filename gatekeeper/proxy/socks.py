"""A client that asks for its tunnel in SOCKS5 (RFC 1928, with the login of RFC 1929)."""

import errno
import os

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.net import socks
from gatekeeper.policy import normalise_host
from gatekeeper.proxy.connection import ClientConnection, Phase
from gatekeeper.proxy.tunnel import Tunnel
from gatekeeper.reasons import Reason

_CODES_BY_DETAIL = {
    os.strerror(errno.ECONNREFUSED): socks.REFUSED,
    os.strerror(errno.ENETUNREACH): socks.NO_NETWORK,
}


def _reply(code: int) -> bytes:
    return socks.message(code, "0.0.0.0", 0)


def _write_refusal(refusal: Refusal) -> bytes:
    if refusal.status in (502, 504):
        return _reply(_CODES_BY_DETAIL.get(refusal.detail or "", socks.UNREACHABLE))
    return _reply(socks.NOT_ALLOWED if refusal.status in (403, 429) else socks.FAILED)


_SUCCEEDED = _reply(socks.SUCCEEDED)


async def serve_socks(connection: ClientConnection) -> None:
    client_info = connection.client_info
    client_info.protocol = "socks5"
    connection.enter(Phase.SOCKS_HANDSHAKE)
    await _log_in(connection)
    connection.write_refusal = _write_refusal
    try:
        command, name, port = await socks.read_message(connection.reader.read)
        host = normalise_host(name)
    except ValueError as error:
        if isinstance(error, socks.UnknownAddressType):
            connection.write_refusal = lambda refusal: _reply(socks.BAD_ADDRESS_TYPE)
        raise Refusal(Reason.BAD_REQUEST, "it names no valid host") from None
    client_info.host, client_info.port = host, port
    if command != socks.CONNECT:
        connection.write_refusal = lambda refusal: _reply(socks.BAD_COMMAND)
    if command != socks.CONNECT or not port:
        raise Refusal(Reason.BAD_REQUEST, "only SOCKS5's CONNECT to a port is offered")
    await Tunnel(connection, _SUCCEEDED, _write_refusal).open(host, port)


async def _log_in(connection: ClientConnection) -> None:
    read, write = connection.reader.read, connection.reader.stream.write
    connection.write_refusal = lambda refusal: bytes([socks.VERSION, socks.NO_METHOD])
    await read(1)
    methods = await socks.read_counted(read)
    wants_password = connection.directory.has_tokens or socks.NO_LOGIN not in methods
    if socks.PASSWORD in methods and wants_password:
        write(bytes([socks.VERSION, socks.PASSWORD]))
        connection.write_refusal = lambda refusal: bytes([socks.LOGIN_VERSION, socks.FAILED])
        await read(1)
        user, password = await socks.read_counted(read), await socks.read_counted(read)
        # Java always offers to log in, and then sends its user's name with no password.
        login = (user.decode("latin-1"), password.decode("latin-1")) if password else None
        success = bytes([socks.LOGIN_VERSION, socks.SUCCEEDED])
    elif socks.NO_LOGIN in methods:
        login, success = None, bytes([socks.VERSION, socks.NO_LOGIN])
    else:
        raise Refusal(Reason.BAD_REQUEST, "it offers no SOCKS5 login that we know")
    if not connection.identify(login):
        raise Refusal(Reason.UNKNOWN_CLIENT)
    write(success)
