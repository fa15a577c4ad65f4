"""Logs in at the origin, and only ever over verified TLS."""

import re
import ssl
import struct

from scramp import ScramClient, ScramException  # type: ignore[import-untyped]

from gatekeeper.exchange.protocols.postgres import (
    Authentication,
    Negotiation,
    body_size,
    error_code,
    message,
)
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.identity import SandboxIdentity
from gatekeeper.net.buffered_reader import BufferedReader
from gatekeeper.proxy.offload import run_in_thread
from gatekeeper.proxy.tls_failures import tls_problem
from gatekeeper.reasons import Reason

_SCRAM = b"SCRAM-SHA-256"
# Servers ask for 4,096 iterations by default. A million would hold up a thread that all share.
_CHALLENGE = re.compile(rb"r=[^,]+,s=[^,]+,i=\d{1,6}").fullmatch


class LoginRejected(Refusal):
    """`response` is the origin's own error, which tells the client more than ours can."""

    def __init__(self, body: bytes) -> None:
        super().__init__(Reason.LOGIN_FAILED, f"SQLSTATE {error_code(body)}")
        self.response = message(b"E", body)


async def read_message(reader: BufferedReader, fault: Reason) -> tuple[bytes, bytes]:
    head = await reader.read(5)
    return head[:1], await reader.read(body_size(head[1:], fault))


async def start_tls(origin: BufferedReader, context: ssl.SSLContext, host: str) -> None:
    origin.stream.write(message(b"", Negotiation.TLS.value))
    # Bytes after the answer would pass for the verified origin's (CVE-2021-23222).
    if await origin.read(1) != b"S" or origin.data:
        raise Refusal(Reason.UPSTREAM_TLS_FAILED, "the server offers none; turn on its `ssl`")
    try:
        await origin.stream.start_tls(context, server_name=host)
    except OSError as error:
        raise Refusal(Reason.UPSTREAM_TLS_FAILED, tls_problem(error)) from None


async def authenticate(origin: BufferedReader, password: bytes, sandbox: SandboxIdentity) -> None:
    """Answers the origin until it has accepted the login."""
    method, offer = await _next_step(origin)
    if method == Authentication.SASL and _SCRAM in offer.split(b"\0"):
        await _scram(origin, password, sandbox)
    elif method == Authentication.CLEARTEXT:  # Cloud tokens and LDAP use this method.
        origin.stream.write(message(b"p", password + b"\0"))
    elif method == Authentication.OK:
        return
    else:
        raise Refusal(Reason.LOGIN_FAILED, "it takes neither SCRAM-SHA-256 nor a plain password")
    await _expect(origin, Authentication.OK)


async def _scram(origin: BufferedReader, password: bytes, sandbox: SandboxIdentity) -> None:
    try:
        # The server ignores this name, and takes the user from the startup message.
        client = ScramClient([_SCRAM.decode()], "user", password.decode())
        first = client.get_client_first().encode()
        origin.stream.write(message(b"p", _SCRAM + b"\0" + struct.pack("!I", len(first)) + first))
        if not _CHALLENGE(challenge := await _expect(origin, Authentication.SASL_CONTINUE)):
            raise Refusal(Reason.LOGIN_FAILED, "its challenge is malformed, or too costly")
        client.set_server_first(challenge.decode())
        proof = await run_in_thread(sandbox, client.get_client_final, small=True)
        origin.stream.write(message(b"p", proof.encode()))
        client.set_server_final((await _expect(origin, Authentication.SASL_FINAL)).decode())
    except (ScramException, UnicodeError):
        cause = "SCRAM failed: the server does not know the password, or it is not plain UTF-8"
        raise Refusal(Reason.LOGIN_FAILED, cause) from None


async def _expect(origin: BufferedReader, wanted: Authentication) -> bytes:
    step, data = await _next_step(origin)
    if step != wanted:
        raise Refusal(Reason.BAD_RESPONSE, "a step of the login is out of order")
    return data


async def _next_step(origin: BufferedReader) -> tuple[int, bytes]:
    kind = b"N"
    while kind == b"N":  # A notice may come at any time.
        kind, body = await read_message(origin, Reason.BAD_RESPONSE)
    if kind == b"E":
        raise LoginRejected(body)
    if kind != b"R" or len(body) < 4:
        raise Refusal(Reason.BAD_RESPONSE, "this is not a PostgreSQL login")
    return int.from_bytes(body[:4]), body[4:]
