"""Every reason that the gate gives for a verdict.

The codes are a stored format: they stand in the audit log, in metrics and in the
X-Gatekeeper-Reason header. docs/reference/events.md lists them. No sentence ever quotes an origin.
"""

from enum import StrEnum
from typing import Literal, Self

Verdict = Literal["allow", "deny", "would_deny", "error"]


class Reason(StrEnum):
    """A member is a string that equals its code, so it compares with what a log holds."""

    status: int  # of the HTTP response that reports it
    verdict: Verdict
    sentence: str  # without its full stop, so that a detail can follow

    def __new__(
        cls, code: str, status: int = 0, verdict: Verdict = "deny", sentence: str = ""
    ) -> Self:
        member = str.__new__(cls, code)
        member._value_ = code
        member.status, member.verdict, member.sentence = status, verdict, sentence
        return member

    ALLOWED = "allowed", 200, "allow", "A rule allows it"

    # The policy refuses.
    HOST_NOT_ALLOWED = "host_not_allowed", 403, "deny", "No rule allows this host"
    SCHEME_NOT_ALLOWED = (
        "scheme_not_allowed",
        403,
        "deny",
        "No rule allows this scheme at this host",
    )
    PORT_NOT_ALLOWED = "port_not_allowed", 403, "deny", "No rule allows this port at this host"
    METHOD_NOT_ALLOWED = "method_not_allowed", 403, "deny", "No rule allows this method"
    PATH_NOT_ALLOWED = "path_not_allowed", 403, "deny", "No rule allows this path"
    WEBSOCKET_NOT_ALLOWED = "websocket_not_allowed", 403, "deny", "No rule allows a WebSocket here"
    ACTION_NOT_ALLOWED = "action_not_allowed", 403, "deny", "No rule allows what this request does"
    DENIED = "denied", 403, "deny", "A deny rule matches"
    DENIED_ADDRESS = "denied_address", 403, "deny", "A deny rule matches the address"
    PRIVATE_ADDRESS = "private_address", 403, "deny", "The address is not public"
    FORBIDDEN_ADDRESS = "forbidden_address", 403, "deny", "No policy can grant this address"
    FOREIGN_CREDENTIAL = (
        "foreign_credential",
        403,
        "deny",
        "The request carries someone else's credential",
    )
    SECRET_OUT_OF_SCOPE = (
        "secret_out_of_scope",
        403,
        "deny",
        "A placeholder was used outside its secret's scope",
    )

    # A person decides.
    APPROVED = "approved", 200, "allow", "A person approved it"
    APPROVAL_NEEDED = "approval_needed", 403, "deny", "This needs a person's approval"
    APPROVAL_TIMEOUT = "approval_timeout", 403, "deny", "Nobody answered within ask_timeout"
    APPROVAL_DENIED = "approval_denied", 403, "deny", "A person denied this request"

    # The gate refuses.
    SEAL_INVALID = (
        "seal_invalid",
        403,
        "deny",
        "A sealed value was altered, or is for another sandbox or secret. Discard it and log in",
    )
    UNKNOWN_CLIENT = "unknown_client", 403, "deny", "This client is not a known sandbox"
    HOST_MISMATCH = (
        "host_mismatch",
        403,
        "deny",
        "The connection and the request name different destinations",
    )
    SNI_MISSING = "sni_missing", 403, "deny", "The TLS handshake names no server"
    ECH_NOT_ALLOWED = (
        "ech_not_allowed",
        403,
        "deny",
        "An encrypted ClientHello hides the server's name",
    )
    BAD_HELLO = "bad_hello", 400, "deny", "The TLS ClientHello is malformed"
    HELLO_TOO_LARGE = (
        "hello_too_large",
        400,
        "deny",
        "The TLS ClientHello is larger than the limit hello_bytes",
    )
    UNKNOWN_PROTOCOL = (
        "unknown_protocol",
        403,
        "deny",
        "Bytes that are neither TLS nor HTTP need a tcp:// rule",
    )
    UPGRADE_NOT_ALLOWED = (
        "upgrade_not_allowed",
        403,
        "deny",
        "The only upgrade allowed is to WebSocket",
    )
    NOT_GIT = "not_git", 403, "deny", "SSH is only for git's fetch and push"
    SIGNATURE_UNSUPPORTED = (
        "signature_unsupported",
        403,
        "deny",
        "The gate cannot sign this for AWS",
    )
    BODY_TOO_LARGE = (
        "body_too_large",
        403,
        "deny",
        "Policy must read this body, which exceeds held_body_bytes",
    )
    BODY_UNREADABLE = "body_unreadable", 403, "deny", "Policy must read this body, and cannot"
    ADDON_REFUSED = "addon_refused", 403, "deny", "An addon refused this exchange"
    ADDON_CANNOT_READ = (
        "addon_cannot_read",
        403,
        "deny",
        "An addon must read this exchange, and cannot",
    )
    REVOKED = "revoked", 403, "deny", "This connection is no longer allowed"
    SUSPENDED = "suspended", 403, "deny", "The sandbox is suspended"
    EXPIRED = "expired", 403, "deny", "The sandbox has expired"
    QUOTA_EXCEEDED = "quota_exceeded", 429, "deny", "The sandbox has reached its limit"
    STORE_UNAVAILABLE = "store_unavailable", 503, "deny", "The gate has lost the store of sandboxes"
    BAD_REQUEST = "bad_request", 400, "deny", "The request is malformed"
    MAX_FORWARDS_REACHED = (
        "max_forwards_reached",
        501,
        "deny",
        "Max-Forwards is 0, and the gate answers for no origin",
    )
    HEAD_TOO_LARGE = (
        "head_too_large",
        431,
        "deny",
        "The request's head is larger than the limit head_bytes",
    )
    HEAD_TIMEOUT = (
        "head_timeout",
        408,
        "deny",
        "The request's head did not arrive within head_timeout",
    )
    HANDSHAKE_TIMEOUT = (
        "handshake_timeout",
        408,
        "deny",
        "The handshake did not end within handshake_timeout",
    )
    TOO_MANY_CONNECTIONS = (
        "too_many_connections",
        503,
        "deny",
        "The gate has reached its limit of connections",
    )
    OVERLOADED = "overloaded", 503, "deny", "The bodies being held have reached held_total_bytes"
    AUDIT_UNAVAILABLE = "audit_unavailable", 503, "deny", "The audit log cannot be written"
    BAD_QUERY = "bad_query", 400, "deny", "The DNS message is not a plain query"
    BAD_NAME = "bad_name", 400, "deny", "The DNS query is not for a host name"

    # Something failed.
    ADDON_FAILED = "addon_failed", 500, "error", "An addon failed, and so the gate refuses"
    ADDON_TIMEOUT = "addon_timeout", 504, "error", "An addon did not answer within addon_timeout"
    SECRET_UNAVAILABLE = (
        "secret_unavailable",
        503,
        "error",
        "A secret that this request needs cannot be had",
    )
    CLIENT_TLS_FAILED = "client_tls_failed", 400, "error", "The client gave up the TLS handshake"
    CLIENT_CLOSED = "client_closed", 400, "error", "The client left before the exchange was over"
    RESOLVE_FAILED = "resolve_failed", 502, "error", "The name could not be resolved"
    CONNECT_FAILED = "connect_failed", 502, "error", "The origin could not be reached"
    UPSTREAM_PROXY_FAILED = (
        "upstream_proxy_failed",
        502,
        "error",
        "The parent proxy gave no connection",
    )
    UPSTREAM_TLS_FAILED = "upstream_tls_failed", 502, "error", "TLS with the origin failed"
    HOST_KEY_UNKNOWN = "host_key_unknown", 502, "error", "The gate's known_hosts lacks this host"
    HOST_KEY_CHANGED = (
        "host_key_changed",
        502,
        "error",
        "The host's key is not the one in the gate's known_hosts",
    )
    LOGIN_FAILED = "login_failed", 502, "error", "The gate could not log in at the origin"
    UPSTREAM_CLOSED = (
        "upstream_closed",
        502,
        "error",
        "The origin closed before its response was whole",
    )
    BAD_RESPONSE = "bad_response", 502, "error", "The origin's response is malformed"
    UNREADABLE_RESPONSE = (
        "unreadable_response",
        502,
        "error",
        "The response cannot be checked for secrets",
    )
    TOKEN_NOT_SEALED = (
        "token_not_sealed",
        502,
        "error",
        "The response may hold a token, and cannot be sealed",
    )
    SECRET_IN_RESPONSE = (
        "secret_in_response",
        502,
        "error",
        "A compressed response held a secret, and was cut off",
    )
    INFLATE_LIMIT = (
        "inflate_limit",
        502,
        "error",
        "The response inflates beyond inflate_bytes and inflate_ratio",
    )
    CONNECT_TIMEOUT = (
        "connect_timeout",
        504,
        "error",
        "The origin was not reached within connect_timeout",
    )
    FIRST_BYTE_TIMEOUT = (
        "first_byte_timeout",
        504,
        "error",
        "The origin did not answer within first_byte_timeout",
    )
    IDLE_TIMEOUT = "idle_timeout", 504, "error", "Nothing moved for idle_timeout"
    SHUTDOWN = "shutdown", 503, "error", "The gate is stopping"
    INTERNAL_ERROR = "internal_error", 500, "error", "The gate failed, and so refuses"
    HISTORY_DELETED = "history_deleted", 0, "error", "Rotation deleted the oldest file of the log"


APPROVAL_REASONS = frozenset(
    {Reason.APPROVED, Reason.APPROVAL_NEEDED, Reason.APPROVAL_TIMEOUT, Reason.APPROVAL_DENIED}
)

# What a policy alone can answer, and so what an entry under `tests:` can expect.
POLICY_REASONS = (
    Reason.ALLOWED,
    Reason.HOST_NOT_ALLOWED,
    Reason.PORT_NOT_ALLOWED,
    Reason.SCHEME_NOT_ALLOWED,
    Reason.METHOD_NOT_ALLOWED,
    Reason.PATH_NOT_ALLOWED,
    Reason.WEBSOCKET_NOT_ALLOWED,
    Reason.DENIED,
    Reason.ACTION_NOT_ALLOWED,
    Reason.FOREIGN_CREDENTIAL,
    Reason.PRIVATE_ADDRESS,
    Reason.FORBIDDEN_ADDRESS,
    Reason.DENIED_ADDRESS,
    Reason.SECRET_OUT_OF_SCOPE,
)
