"""What the log says when a sandbox ends in mid-request."""

from tests.support.waiting import wait_for

WAITING = 16  # The order in which they are ended is arbitrary, so one would prove little.


def test_each_request_that_is_cut_off_gets_one_event(gateway, origins):
    silent = origins.https(script=lambda wire: wire.read_to_end())
    grant = gateway.create(gateway.named(allow=[silent.rule()]))
    wires = [gateway.inside(grant).open(silent).send_request("GET", "/") for _ in range(WAITING)]
    wait_for(lambda: silent.received.count(b"GET /") == WAITING)
    gateway.client.revoke(grant.name)
    assert {wire.read_response().reason for wire in wires} == {"revoked"}
    events = gateway.events(WAITING, sandbox=grant.name)
    assert [event.get("method") for event in events] == ["GET"] * WAITING
