"""Says why TLS with an origin failed, and what to do about it."""

import ssl

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.net.stream import Stream
from gatekeeper.reasons import Reason

_GIVE_ONE = "give the host a secret with in: [tls] whose scope has this request"
_PASS_THROUGH = "update the origin, or give it a rule with tls: passthrough"
_NOT_TLS = "it does not speak TLS at this port; check the scheme and the port"
_TOO_OLD = f"it needs a version older than TLS 1.2; {_PASS_THROUGH}"
_TOO_WEAK = f"it has only weak ciphers or keys; {_PASS_THROUGH}"
_REFUSED = "it does not accept the client certificate"

# The keys are OpenSSL's words. Python has no names for its newer codes.
_CAUSES = {
    "certificate required": f"it needs a client certificate; {_GIVE_ONE}",
    "handshake failure": (
        "it needs a client certificate, shares no cipher, or insists on renegotiating; "
        f"{_GIVE_ONE}, or use tls: passthrough"
    ),
    "bad certificate": f"it needs a client certificate that it accepts; {_GIVE_ONE}",
    "unknown ca": f"{_REFUSED}'s issuer; add any intermediate certificates to the secret",
    "certificate expired": "the client certificate or its issuer has expired; renew it",
    "certificate revoked": "the client certificate is revoked; replace it",
    "unsupported certificate": f"{_REFUSED}'s kind; use one that is issued for clientAuth",
    "certificate unknown": f"{_REFUSED}; ask its operator which it takes",
    "decrypt error": "it cannot verify the client certificate; check the secret's chain",
    "access denied": "it denies this client access; ask its operator",
    "unrecognized name": "it does not serve this name; check the host",
    "no application protocol": "it takes no HTTP that was offered; use HTTP/2, or a tcp:// rule",
    "internal error": "it reports a fault of its own, or has no certificate for this name",
    "protocol version": _TOO_OLD,
    "unsupported protocol": _TOO_OLD,
    "legacy renegotiation": f"it lacks secure renegotiation; {_PASS_THROUGH}",
    "insufficient security": "it shares no cipher with the gate; use tls: passthrough",
    "key too small": _TOO_WEAK,
    "wrong version number": _NOT_TLS,
    "record layer failure": _NOT_TLS,
    "packet length too long": _NOT_TLS,
    "bad record mac": "its bytes were damaged on the way; check the network in between",
}
# The keys are OpenSSL's X509_V_ERR codes.
_REMEDIES = {
    9: "check this machine's clock",
    10: "its operator must renew it, unless this machine's clock is wrong",
    62: "use a name that it is issued for",
    64: "use a name that it is issued for",
}


def tls_problem(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        remedy = _REMEDIES.get(error.verify_code, "a private CA needs --upstream-ca")
        return f"{error.verify_message.rstrip('.')}; {remedy}"
    for words, cause in _CAUSES.items():
        if words in str(error):
            return f"{cause} ({words})"
    return getattr(error, "reason", None) or "it closed the connection"


def alert_on(stream: Stream) -> Refusal | None:
    """In TLS 1.3 an origin judges the client only after the client's handshake has ended."""
    error = stream.tls_error
    return Refusal(Reason.UPSTREAM_TLS_FAILED, tls_problem(error)) if error else None
