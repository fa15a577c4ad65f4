"""Words the refusals that a site decides on."""

from gatekeeper.policy.actions import OTHER, Actions
from gatekeeper.policy.errors import printable
from gatekeeper.policy.logins import login_at, repository_at
from gatekeeper.policy.model import Decision, Request, Rule
from gatekeeper.policy.paths import readings
from gatekeeper.reasons import Reason


def describe_refused(reason: Reason, request: Request, methods: tuple[str, ...]) -> str:
    if reason == Reason.PATH_NOT_ALLOWED and request.scheme == "postgres":
        database, user = login_at(request.path)
        return f"the user {user!r} in the database {database!r}"
    if reason == Reason.PATH_NOT_ALLOWED and request.scheme == "ssh":
        return f"the repository {printable(repository_at(request.path)[1:])}"
    if reason == Reason.PATH_NOT_ALLOWED:
        plain = len(readings(request.path) or ()) == 1
        return "this path" if plain else "every reading of this path"
    if reason == Reason.METHOD_NOT_ALLOWED:
        return " with ".join(ascii(name[:32])[1:-1] for name in methods[:4]) + " for this path"
    if reason == Reason.WEBSOCKET_NOT_ALLOWED:
        return "a WebSocket for this path"
    return "someone else's credential"


def describe_lacking(lacking: Actions, protocol: str) -> str:
    if lacking in ((), (OTHER,)):
        return f"anything but readable {protocol} for this path"
    more = f" and {len(lacking) - 3:,} more" if len(lacking) > 3 else ""
    return ", ".join(printable(action[:200]) for action in lacking[:3]) + more


def denied_by(reason: Reason, rule: Rule, what: str) -> Decision:
    message = f"{what} is denied: {rule.reason}" if rule.reason else f"{what} is denied."
    return Decision(False, reason, rule.where, message=message)


def forbidden_address(address: str) -> Decision:
    message = f"{address} is a cloud metadata or non-unicast address, which no rule can allow."
    return Decision(False, Reason.FORBIDDEN_ADDRESS, message=message)
