"""An event as the policy sees it. `.request` on the result is what a rule would have to allow."""

from operator import attrgetter

from gatekeeper.audit.event import Event
from gatekeeper.review.traffic import Seen

_fields = attrgetter(*Seen._fields)


def seen(event: Event) -> Seen:
    return Seen._make(_fields(event))
