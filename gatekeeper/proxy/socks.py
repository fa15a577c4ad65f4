"""A client that asks for its tunnel in SOCKS5 (RFC 1928, with the login of RFC 1929)."""

import errno
import os
from collections.abc import Callable

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.net import socks
from gatekeeper.policy import normalise_host
from gatekeeper.proxy.tunnel import Doorway, Tunnel, TunnelReplies
from gatekeeper.reasons import Reason

# Takes a name and a password, if there are any. True if the sandbox is now known.
Identify = Callable[[tuple[str, str] | None], bool]

_CAUSES = {
    os.strerror(errno.ECONNREFUSED): socks.REFUSED,
    os.strerror(errno.ENETUNREACH): socks.NO_NETWORK,
}


def _reply(code: int) -> bytes:
    return socks.message(code, "0.0.0.0", 0)


def _explain(refusal: Refusal) -> bytes:
    if refusal.status in (502, 504):
        return _reply(_CAUSES.get(refusal.detail or "", socks.UNREACHABLE))
    return _reply(socks.NOT_ALLOWED if refusal.status in (403, 429) else socks.FAILED)


_MANNERS = TunnelReplies(_reply(socks.SUCCEEDED), _explain)


async def serve_socks(door: Doorway, has_tokens: bool, identify: Identify) -> None:
    client_info = door.client_info
    client_info.protocol = "socks5"
    door.wait(Reason.HANDSHAKE_TIMEOUT, door.origins.gate.limits.handshake_timeout)
    await _log_in(door, has_tokens, identify)
    door.explain = _explain
    try:
        command, name, port = await socks.read_message(door.inbox.read)
        host = normalise_host(name)
    except ValueError as error:
        if isinstance(error, socks.UnknownAddressType):
            door.explain = lambda refusal: _reply(socks.BAD_ADDRESS_TYPE)
        raise Refusal(Reason.BAD_REQUEST, "it names no valid host") from None
    client_info.host, client_info.port = host, port
    if command != socks.CONNECT:
        door.explain = lambda refusal: _reply(socks.BAD_COMMAND)
    if command != socks.CONNECT or not port:
        raise Refusal(Reason.BAD_REQUEST, "only SOCKS5's CONNECT to a port is offered")
    await Tunnel(door, host, port, _MANNERS).open()


async def _log_in(door: Doorway, has_tokens: bool, identify: Identify) -> None:
    read, write = door.inbox.read, door.inbox.stream.write
    door.explain = lambda refusal: bytes([socks.VERSION, socks.NO_METHOD])
    await read(1)
    methods = await socks.read_counted(read)
    if socks.PASSWORD in methods and (has_tokens or socks.NO_LOGIN not in methods):
        write(bytes([socks.VERSION, socks.PASSWORD]))
        door.explain = lambda refusal: bytes([socks.LOGIN_VERSION, socks.FAILED])
        await read(1)
        user, password = await socks.read_counted(read), await socks.read_counted(read)
        # Java always offers to log in, and then sends its user's name with no password.
        login = (user.decode("latin-1"), password.decode("latin-1")) if password else None
        welcome = bytes([socks.LOGIN_VERSION, socks.SUCCEEDED])
    elif socks.NO_LOGIN in methods:
        login, welcome = None, bytes([socks.VERSION, socks.NO_LOGIN])
    else:
        raise Refusal(Reason.BAD_REQUEST, "it offers no SOCKS5 login that we know")
    if not identify(login):
        raise Refusal(Reason.UNKNOWN_CLIENT)
    write(welcome)
