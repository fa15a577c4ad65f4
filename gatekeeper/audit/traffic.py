"""An event as the policy sees it. `.request` on the result is what a rule would have to allow."""

from operator import attrgetter

from gatekeeper.audit.event import Event
from gatekeeper.reasons import Reason
from gatekeeper.review.traffic import LoggedEvent

_fields = attrgetter(*LoggedEvent._fields)


def seen(event: Event) -> LoggedEvent:
    found = LoggedEvent._make(_fields(event))
    # A placeholder in a request that was refused for another reason may have been mere text.
    if event.secrets and event.reason != Reason.SECRET_OUT_OF_SCOPE:
        return found._replace(secrets=event.secrets_that_left)
    return found
