"""What token endpoints answer (RFC 6749 section 5)."""

from collections.abc import Mapping
from typing import Any

from gatekeeper.broker.fetched import Lease
from gatekeeper.broker.sources import Unavailable
from gatekeeper.policy.sources import DEFAULT_REFRESH

# Only these codes are shown, because an endpoint's own words may quote what it was sent.
_ERRORS = (
    "invalid_request invalid_client invalid_grant unauthorized_client unsupported_grant_type "
    "invalid_scope invalid_target access_denied server_error temporarily_unavailable"
).split()


def refusal(answer: object) -> Unavailable:
    code = answer.get("error") if isinstance(answer, Mapping) else None
    return Unavailable(f"the endpoint gave no token{f' ({code})' if code in _ERRORS else ''}")


def lease_in(answer: Mapping[str, Any], start: float, unstated: int = DEFAULT_REFRESH) -> Lease:
    token = answer.get("access_token")
    if not (token and isinstance(token, str)):
        raise refusal(answer)
    return Lease(token.encode(), start, float(answer.get("expires_in") or unstated))
