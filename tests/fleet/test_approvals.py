"""A request that waits on one replica is answered through another."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from gatekeeper.client import TokenScope
from gatekeeper.live_client import LiveError
from tests.fleet.gateway import TOKEN, Gateway, unique
from tests.support.approver import Approver
from tests.support.waiting import DEADLINE, wait_for


@pytest.fixture(scope="module")
def replicas(postgres, tmp_path_factory, stub_resolver, pki):
    options = {"store": postgres.new_database(), "resolver": stub_resolver, "pki": pki}
    ceiling = tmp_path_factory.mktemp("ceiling") / "ceiling.yaml"
    ceiling.write_text(
        "allow: [{host: '*.test', ports: [1-65535], methods: [GET, POST], private: [127.0.0.1]}]"
    )
    flags = "--ask", f"--ceiling={ceiling}"
    one = Gateway(tmp_path_factory.mktemp("one"), *flags, **options)
    two = Gateway(tmp_path_factory.mktemp("two"), *flags, "--workers=2", beside=one, **options)
    with ExitStack() as stack, ThreadPoolExecutor(2) as pool:
        for replica in (one, two):
            stack.enter_context(closing(replica))
        yield tuple(pool.map(Gateway.start, (one, two)))


@pytest.fixture
def pool():
    with ThreadPoolExecutor(4) as pool:
        yield pool


def test_only_the_own_teams_approver_answers_and_for_one_request(replicas, api, pool):
    one, two = replicas
    policy = one.named(ask=[api.rule()], also=[two])
    grant = one.create(policy, labels={"team": "red"})

    def person(team, **options):
        scope = TokenScope(policies=[policy], labels={"team": team}, **options)
        return Approver.at(one.control, one.client.create_token(unique(team), scope).token)

    red, viewer, blue = person("red", approve=True), person("red"), person("blue", approve=True)
    waiting = pool.submit(two.inside(grant).get, api, method="POST")
    entry = red.entry(sandbox=grant.name)
    assert not blue.entries() and viewer.entries() and api.untouched
    for other, status in (blue, 404), (viewer, 403):
        with pytest.raises(LiveError) as raised:
            other.answer(entry)
        assert raised.value.status == status
    assert Approver.at(two.control, TOKEN).call("GET", "/v1/connections")[0]["verdict"] == "pending"

    red.answer(entry)
    assert waiting.result(DEADLINE).status == 200
    assert two.event(approval=entry["id"])["answered_by"].startswith("red")
    assert one.event(protocol="control", reason="approval_given")["caller"].startswith("red")

    again = pool.submit(one.inside(grant).get, api, method="POST")
    red.answer(red.entry(), "deny", reason="Once was enough")
    assert b"Once was enough" in again.result(DEADLINE).body
    assert len(api.requests) == 1


def test_a_watcher_on_one_replica_holds_a_request_on_another_under_the_ceiling(replicas, api, pool):
    one, two = replicas
    grant = one.create(one.named(allow=[f"https://127.0.0.1:{api.port}"], also=[two]))
    inside, person = two.inside(grant), Approver.at(one.control, TOKEN)
    assert inside.get(api, path="/unwatched").reason == "approval_needed"
    own_events = Approver.at(two.control, TOKEN).live.stream(passive=True)
    with closing(person.live.stream()) as stream, closing(own_events):
        next(stream), next(own_events)
        waiting = pool.submit(inside.get, api)
        entry = next(e for m in stream for e in m.get("approvals", ()) if e["waiting"])
        person.answer(entry, scope="host")
        assert waiting.result(DEADLINE).status == 200
        assert any(e["reason"] == "approved" for m in own_events for e in m.get("events", ()))
    assert one.inside(grant).get(api, path="/more").status == 200
    assert b"ceiling" in inside.get(api, method="DELETE").body

    one.client.revoke(grant.name)
    wait_for(lambda: grant.name not in str(person.call("GET", "/v1/approvals?all=true")))


def test_a_stream_shows_only_the_tokens_sandboxes_and_ends_with_the_token(replicas, api):
    one, _ = replicas
    policy, name = one.named(allow=[api.rule()]), unique("red")
    red, blue = (one.create(policy, labels={"team": team}) for team in ("red", "blue"))
    token = one.client.create_token(name, TokenScope(policies=[policy], labels=red.labels)).token
    with closing(Approver.at(one.control, token).live.stream()) as stream:
        next(stream)
        for grant in blue, red:
            one.inside(grant).get(api)
        assert next(e for m in stream for e in m.get("events", ()))["sandbox"] == red.name
        one.client.revoke_token(name)
        one.inside(red).get(api)
        assert next(stream, None) is None


def test_a_withdrawal_on_one_replica_ends_an_exchange_on_another(replicas, api):
    one, two = replicas
    grant = one.create(one.named(ask=[api.rule()], also=[two]))
    wire, person = two.inside(grant).open(api), Approver.at(one.control, TOKEN)
    wire.send(
        f"GET / HTTP/1.1\r\nHost: {api.authority}\r\nContent-Length: 99999999\r\n\r\n".encode()
    )
    person.answer(entry := person.entry(sandbox=grant.name), scope="host")
    wait_for(lambda: not api.untouched)
    person.answer(entry, "deny")
    assert wire.read_response().reason == "revoked"
