"""The person who answers a gate's questions."""

from gatekeeper.control_address import ControlAddress
from gatekeeper.live_client import LiveGate, find_gates
from tests.support.waiting import DEADLINE, wait_for


class Approver:
    def __init__(self, live):
        self.live, self.call = live, live.call

    @classmethod
    def of(cls, gate):
        (live,) = find_gates(gate.state_dir)
        return cls(live)

    @classmethod
    def at(cls, control, token):
        address = ControlAddress(control, token, None)
        return cls(LiveGate(control, lambda: address.connection(DEADLINE), address.headers))

    def entries(self):
        return self.call("GET", "/v1/approvals")

    def entry(self, **fields):
        """Waits for an unanswered entry that has these fields."""

        def matching():
            return [each for each in self.entries() if fields.items() <= each.items()]

        wait_for(matching, lambda: f"an entry with {fields} among {self.entries()}")
        return matching()[0]

    def answer(self, entry, verb="allow", scope="request", **body):
        return self.call("POST", f"/v1/approvals/{entry['id']}/{verb}", {"for": scope, **body})
