"""The headers of a request that waits for a person: what is shown, and what a retry must repeat."""

import re
from hashlib import sha256

from gatekeeper.broker.sealing import Standing
from gatekeeper.exchange.message import Headers, pack, unpack
from gatekeeper.exchange.request import RequestVerdict
from gatekeeper.policy.positions import CREDENTIAL_HEADERS

# Clients write these afresh for each attempt, and they do not change what a request does.
_is_per_attempt = re.compile(
    rb"(?:.+-)?(?:(?:request|trace|span|correlation|invocation)-?id|idempotency-(?:key|token))"
    rb"|(?:.+-)?retry-(?:count|attempt)|amz-sdk-request|x-goog-api-client"
    rb"|(?:x-amz-|x-goog-|x-ms-)?date|grpc-timeout|grpc-previous-rpc-attempts|x-server-timeout"
    rb"|traceparent|tracestate|baggage|b3|sentry-trace|x-cloud-trace-context|grpc-trace-bin"
    rb"|x-datadog-(?:parent-id|tags)|npm-session|kubectl-session|sec-websocket-key"
).fullmatch
# Beyond this they are compared too, since nobody has seen what a retry puts in them.
MAX_PER_ATTEMPT_BYTES = 1024
_AWS_SIGNATURE = re.compile(rb"(?<=Signature=)[0-9a-f]{64}\Z")  # It covers the date.
_may_hold_login = re.compile(rb"auth|cookie|credential|password|secret|token|key\Z").search
_SPACE_AFTER_SEPARATOR = re.compile(rb"(?<=[,;]) ")
_SHOWN_ELSEWHERE = (b"host", b"content-length")


def sent_headers(verdict: RequestVerdict) -> Headers:
    """Returns the client's headers that are meant for the origin, sorted by their names."""
    fields = verdict.headers.edits.apply(verdict.request.fields)
    if found := verdict.credentials:
        # A login that the gate has sealed stands for its secret, even after it was renewed.
        cookies = ((value, seal) for _, value, seal in found.cookies)
        for value, seal in (*found.sealed.items(), *cookies):
            if seal and seal.standing is Standing.OWN:
                fields = fields.replace(value, b"\0" + seal.secret.name.encode())
    named = ((name.lower(), value) for name, value in unpack(fields))
    return sorted((each for each in named if each[0] not in _SHOWN_ELSEWHERE), key=lambda h: h[0])


def shown_value(name: bytes, value: bytes) -> bytes:
    """An entry is stored and listed, so it must hold no login."""
    if name.replace(b"_", b"-") in CREDENTIAL_HEADERS or _may_hold_login(name):
        return b"(hidden)"
    return _SPACE_AFTER_SEPARATOR.sub(b"", value)


def hash_headers(headers: Headers) -> str:
    """Two attempts at one request get the same hash."""
    if len(pack(each for each in headers if _is_per_attempt(each[0]))) <= MAX_PER_ATTEMPT_BYTES:
        headers = [
            (name, _AWS_SIGNATURE.sub(b"", value) if name == b"authorization" else value)
            for name, value in headers
            if not _is_per_attempt(name)
        ]
    return sha256(pack(headers)).hexdigest()
