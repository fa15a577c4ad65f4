"""A sandbox's limits, which hold across the workers of a replica."""

import multiprocessing
import os
import signal
from contextlib import suppress

import pytest

from gatekeeper.client import Quota, Rate
from gatekeeper.control.meters import QuotaTable, RowAllocator, SharedMeter
from gatekeeper.quota import Exceeded
from tests.support.waiting import wait_for
from tests.support.wire import head

# So many new connections that the kernel all but surely deals some to each worker.
MANY = 16

# The children only count, so they need no lock that one of the harness's threads could hold.
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning")


@pytest.fixture
def policy(gateway, api):
    return gateway.named(allow=[api.rule()])


@pytest.fixture
def assert_limited(gateway, api, policy):
    quiet = gateway.inside(gateway.create(policy))

    def check(reply):
        assert (reply.status, reply.reason) == (429, "quota_exceeded")
        assert int(reply["retry-after"]) >= 1
        assert quiet.get(api).status == 200

    return check


def test_connections_are_limited_and_given_back(gateway, api, policy, assert_limited):
    grant = gateway.create(policy, quota=Quota(connections=2))
    crowded = gateway.inside(grant)

    def admitted():
        return [crowded.connect(api.authority)[1].status for _ in range(MANY)].count(200)

    first, _ = crowded.open(api), crowded.open(api)
    assert admitted() == 0
    assert_limited(crowded.get(api))
    first.close()
    wait_for(lambda: crowded.connect(api.authority)[1].status == 200)
    gateway.client.update(grant.name, quota=Quota(connections=3))
    assert admitted() == 1


def test_requests_are_limited(gateway, api, policy, assert_limited):
    hasty = gateway.inside(gateway.create(policy, quota=Quota(requests=Rate(3, 3600))))
    assert [hasty.get(api).status for _ in range(MANY)] == [200] * 3 + [429] * (MANY - 3)
    assert len(api.requests) == 3
    assert_limited(hasty.get(api))


def test_bytes_are_limited_before_they_leave(gateway, api, policy, assert_limited):
    bulky = gateway.inside(gateway.create(policy, quota=Quota(bytes_sent=Rate(10_000, 3600))))
    assert bulky.open(api).request("POST", "/", body=b"a" * 6000).status == 200
    for _ in range(MANY):
        assert_limited(bulky.open(api).request("POST", "/", body=b"b" * 6000))
    assert b"bbbb" not in api.received


def test_the_next_holder_of_a_name_starts_from_nothing(gateway, api, policy):
    for _ in range(2):
        with gateway.client.sandbox("again", policy, quota=Quota(1, Rate(1, 3600))) as grant:
            wire = gateway.inside(grant).open(api)
            assert [wire.request().status for _ in range(2)] == [200, 429]


def test_connections_that_never_log_in_shut_nobody_out(make_gateway, api):
    gateway = make_gateway("--limit=connections=30")
    gateway.write_named("p", allow=[api.rule()])
    quiet = gateway.start().inside(gateway.create("p"))
    earlier = quiet.open(api)
    for _ in range(60):
        gateway.dial()
    assert quiet.get(api).status == earlier.request().status == 200
    assert gateway.event(reason="too_many_connections")["sandbox"] is None


def test_one_sandboxs_held_bodies_leave_room_for_anothers(make_gateway, api):
    gateway = make_gateway("--limit=held_total_bytes=100000")
    gateway.write_named("p", allow=[api.rule(methods=["POST"])])
    noisy, quiet = gateway.start().inside(gateway.create("p")), gateway.inside(gateway.create("p"))
    for _ in range(4):
        unfinished = head("POST / HTTP/1.1", {"Host": api.authority, "Content-Length": 30_000})
        noisy.open(api).send(unfinished + bytes(25_000))
    gateway.events(2, reason="overloaded")
    assert api.untouched
    assert quiet.open(api).request("POST", "/", body=bytes(20_000)).status == 200


def test_workers_that_race_are_granted_exactly_the_limit():
    table, context = QuotaTable(3), multiprocessing.get_context("fork")
    row, granted = RowAllocator(table).of("a"), context.Array("i", 3)
    quota, start = Quota(requests=Rate(6000, 1e9)), context.Barrier(3)

    def work(worker):
        meter = SharedMeter(table, worker, row, "a", quota)
        start.wait()
        for _ in range(4000):
            with suppress(Exceeded):
                meter.request()
                granted[worker] += 1

    workers = [context.Process(target=work, args=(number,)) for number in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert sum(granted) == 6000


def test_a_worker_that_is_killed_while_counting_blocks_nobody():
    table = QuotaTable(2)
    row, quota = RowAllocator(table).of("a"), Quota(connections=1)

    def die():
        meter = SharedMeter(table, 0, row, "a", quota)
        meter.connect()
        meter._lock()
        os.kill(os.getpid(), signal.SIGKILL)

    doomed = multiprocessing.get_context("fork").Process(target=die)
    doomed.start()
    doomed.join()
    other = SharedMeter(table, 1, row, "a", quota)
    with pytest.raises(Exceeded):
        other.connect()
    SharedMeter(table, 0, row, "a", quota)  # its successor
    other.connect()


def test_rows_are_reused_and_a_late_worker_cannot_charge_the_next_holder():
    table, quota = QuotaTable(1), Quota(1, Rate(1, 3600))
    rows = RowAllocator(table)
    kept, late = rows.of("kept"), SharedMeter(table, 0, rows.of("0"), "0", quota)
    for number in range(1000):
        rows.release(str(number))
        rows.of(str(number + 1))
    rows = RowAllocator(table)  # as after a restart of the control process
    rows.keep({"kept"})
    meter = SharedMeter(table, 0, rows.of("next"), "next", quota)
    assert (rows.of("kept"), os.fstat(table.file).st_size) == (kept, 2 * table.width)
    for call in (late.connect, late.request):
        with pytest.raises(Exceeded):
            call()
    meter.connect()
    meter.request()
