"""Two replicas on one PostgreSQL."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import psycopg
import pytest

from gatekeeper.client import Unreachable
from tests.fleet.gateway import HANDED_OVER, Gateway, unique
from tests.support.canary import assert_clean
from tests.support.held import KINDS, Held
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def store(postgres):
    return postgres.new_database()


@pytest.fixture(scope="module")
def running_pair(postgres, store, tmp_path_factory, stub_resolver, pki):
    """They start at once, on a database without tables and a state folder without keys."""
    options = {"store": store, "resolver": stub_resolver, "pki": pki}
    one = Gateway(tmp_path_factory.mktemp("one"), **options)
    two = Gateway(tmp_path_factory.mktemp("two"), "--workers=2", beside=one, **options)
    with ExitStack() as stack, ThreadPoolExecutor(2) as pool:
        for replica in (one, two):
            stack.enter_context(closing(replica)).secrets.append(postgres.password)
        yield tuple(pool.map(Gateway.start, (one, two)))


@pytest.fixture
def pair(running_pair):
    def has_the_store(replica):
        return replica.stderr.count("store lost") == replica.stderr.count("store found again")

    wait_for(lambda: all(map(has_the_store, running_pair)))  # other tests crash it
    yield running_pair
    for replica in running_pair:
        replica.hang_up()
        replica.forget_events()
        assert "internal error" not in replica.stderr and "Traceback" not in replica.stderr


def test_a_sandbox_made_on_one_works_at_once_on_the_other(pair, api):
    one, two = pair
    secrets = {"API_KEY": api.secret(), "TASK_KEY": api.secret(**{"from": "api"})}
    policy = one.named(also=[two], allow=[api.rule()], secrets=secrets)
    for maker, carrier in [(one, two), (two, one)] * 10:
        grant = maker.create(policy, values={"TASK_KEY": HANDED_OVER})
        keys = {"X-Api-Key": grant.env["TASK_KEY"], "Authorization": grant.env["API_KEY"]}
        assert carrier.inside(grant).get(api, keys).status == 200
        assert api.requests[-1]["x-api-key"] == HANDED_OVER
        carrier.client.revoke(grant.name)
        assert maker.inside(grant).get(api).status == 407
    assert len(api.requests) == 20


@pytest.mark.parametrize("kind", KINDS)
def test_revoking_on_one_ends_a_stream_on_the_other_within_a_second(pair, origins, pki, kind):
    one, two = pair
    held = Held(kind, origins)
    grant = one.create(one.named(also=[two], allow=[held.rule]))
    assert held.open(two.inside(grant), pki).carries()
    began = time.monotonic()
    one.client.revoke(grant.name)
    assert not held.receive()
    assert time.monotonic() - began < 1  # the promise itself; it takes a few hundredths


def test_of_two_claims_to_a_source_address_one_wins(pair):
    policy = pair[0].named(also=pair[1:])
    for last in range(20, 25):
        with ThreadPoolExecutor(2) as pool:
            claims = [pool.submit(r.create, policy, sources=[f"127.0.1.{last}"]) for r in pair]
        assert sorted(getattr(claim.exception(), "status", 201) for claim in claims) == [201, 409]


def test_updates_at_the_same_time_all_count(pair):
    grant = pair[0].create(pair[0].named(also=pair[1:]))
    hosts = [f"h{n}.test" for n in range(10)]
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(lambda r, host: r.client.update(grant.name, deny=[host]), pair * 5, hosts))
    assert sorted(pair[1].client.show(grant.name).deny) == hosts


def test_no_rule_opens_the_store_or_another_replica(pair, postgres, origins):
    one, two = pair
    inside = one.inside(one.create(one.named(also=[two], allow=["tcp://127.0.0.0/8:1-65535"])))
    ports = (postgres.port, *(two.listener(kind)[1] for kind in ("control", "proxy", "metrics")))
    for target in (*(f"127.0.0.1:{port}" for port in ports), f"127.0.0.2:{postgres.port}"):
        assert inside.connect(target)[1].reason == "forbidden_address"
    assert inside.connect(f"127.0.0.1:{origins.tcp().port}")[1].status == 200


def test_the_database_holds_no_token_value_or_key(pair, store):
    one, two = pair
    policy = one.named(also=[two], secrets={"TASK_KEY": {"from": "api", "hosts": ["api.test"]}})
    grant = one.create(policy, values={"TASK_KEY": HANDED_OVER})
    with psycopg.connect(store) as connection:
        tables = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        rows = [connection.execute(f"TABLE {table}").fetchall() for (table,) in tables.fetchall()]
    keys = [file.read_text().strip() for file in one.state_dir.glob("*.key")]
    assert grant.name in repr(rows) and len(keys) == 2
    hidden = [grant.token[4:], grant.env["TASK_KEY"], HANDED_OVER, *keys]
    assert_clean(repr(rows).encode(), "the database", hidden)


def test_a_killed_replica_and_a_crashed_database_lose_no_acknowledged_change(pair, postgres, api):
    one, two = pair
    policy = one.named(also=[two], allow=[api.rule()])
    locked = one.named(also=[two])
    expected, enough = {}, threading.Event()

    def work(client):
        with suppress(Unreachable):
            for turn in range(3000):
                name = unique()
                grant, status = client.create(name, policy), 200
                if turn % 3 == 1:
                    client.update(name, locked)
                    status = 403
                elif turn % 3 == 2:
                    client.revoke(name)
                    status = 407
                expected[name] = grant, status
                if turn == 6:
                    enough.set()

    said = len(two.stderr)
    with ThreadPoolExecutor(3) as pool:
        writers = [pool.submit(work, one.client) for _ in range(3)]
        wait_for(enough.is_set)
        one.crash()
        postgres.crash()
    assert not any(writer.exception() for writer in writers)
    two.says("store lost", said)
    postgres.start()
    one.start()
    two.says("store found again", said)
    for replica in pair:
        for grant, status in expected.values():
            assert replica.inside(grant).get(api).status == status
    assert one.inside(two.create(policy)).get(api).status == 200


@pytest.mark.slow
def test_a_revocation_is_unconfirmed_until_a_silent_replica_catches_up(pair, origins, pki):
    one, two = pair
    held = Held("tcp", origins)
    grant = one.create(one.named(also=[two], allow=[held.rule]))
    held.open(two.inside(grant), pki)
    control = two.children()[0]
    os.kill(control, signal.SIGSTOP)
    try:
        for _ in range(2):  # A repeat finds no sandbox, and must not pass for a success either.
            with pytest.raises(Unreachable, match=f"not yet in force on the replica .*:{two.port}"):
                one.client.revoke(grant.name)
        assert held.carries()
        one.create(grant.policy)
    finally:
        os.kill(control, signal.SIGCONT)
    assert not held.receive()
    one.client.revoke(two.create(grant.policy).name)


@pytest.mark.slow
def test_a_dead_replica_holds_revocations_up_only_for_its_own_grace(postgres, make_gateway):
    store = postgres.new_database()
    one = make_gateway("--store-grace=1h", store=store)
    one.write_named("p")
    one.start()
    dead = make_gateway("--store-grace=1", store=store, beside=one).start()
    name = one.create("p").name
    dead.kill()

    def is_confirmed():
        with suppress(Unreachable):
            return one.client.suspend(name)

    assert wait_for(is_confirmed).sandboxes == [name]


@pytest.mark.parametrize("file", ["store.key", "placeholder.key", "ca-key.pem"])
def test_a_replica_with_another_key_does_not_start(pair, store, make_gateway, file):
    stranger = make_gateway(store=store)
    stranger.state_dir.mkdir()
    for shared in pair[0].state_dir.iterdir():
        if shared.is_file() and shared.name != file:
            (stranger.state_dir / shared.name).write_bytes(shared.read_bytes())
    assert stranger.spawn().process.wait(60) == 2
    assert file in stranger.stderr


def test_without_the_store_a_replica_serves_for_the_grace_time_and_then_refuses(
    postgres, make_gateway, origins, api, pki
):
    held = Held("download", origins)
    gateway = make_gateway("--store-grace=5", "--dns=127.0.0.1:0", store=postgres.new_database())
    gateway.write_named("p", allow=[api.rule(), held.rule])
    inside = gateway.start().inside(gateway.create("p", sources=["127.0.0.9"]))
    held.open(inside, pki)
    postgres.crash()
    try:
        assert inside.get(api).status == 200
        assert held.carries()
        assert gateway.look_up(api.name, "127.0.0.9").answer
        assert gateway.cli("create", "more", "--policy=p").returncode == 3
        assert not held.receive()
        reply = inside.get(api)
        assert (reply.status, reply.reason) == (503, "store_unavailable")
        assert (gateway.status("/readyz")[0], gateway.status("/healthz")[0]) == (503, 200)
        assert not gateway.look_up(api.name, "127.0.0.9").answer
        assert len(api.requests) == 1
    finally:
        postgres.start()
    wait_for(lambda: gateway.status("/readyz")[0] == 200)
    assert inside.get(api).status == 200
