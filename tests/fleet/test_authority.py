"""Revocation, expiry, updates and reloads, on connections that are already open."""

import pytest

from gatekeeper.client import NotFound
from tests.fleet.gateway import unique
from tests.support.held import KINDS, Held
from tests.support.waiting import wait_for


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("how", ["revoke", "switch", "deny"])
def test_once_it_is_acknowledged_a_change_has_ended_what_it_forbids(
    gateway, origins, pki, kind, how
):
    doomed, spared = Held(kind, origins), Held(kind, origins)
    gateway.write_named(locked := unique("locked"))
    policy = gateway.named(allow=[doomed.rule, spared.rule])
    grant = gateway.create(policy)
    doomed.open(gateway.inside(grant), pki)
    spared.open(gateway.inside(gateway.create(policy)), pki)
    assert doomed.carries()
    if how == "revoke":
        gateway.client.revoke(grant.name)
    elif how == "switch":
        gateway.client.update(grant.name, locked)
    else:
        gateway.client.update(grant.name, deny=["api.test"])
    assert gateway.event(sandbox=grant.name, reason="revoked")
    assert not doomed.receive()
    assert spared.carries()


def test_expiry_ends_connections_and_frees_the_name(gateway, origins, pki):
    held = Held("download", origins)
    policy = gateway.named(allow=[held.rule])
    grant = gateway.create(policy)
    assert held.open(gateway.inside(grant), pki).carries()
    gateway.client.update(grant.name, ttl=0.3)
    assert not held.receive()
    assert gateway.event(reason="expired")["sandbox"] == grant.name
    assert gateway.inside(grant).get(held.origin).status == 407
    with pytest.raises(NotFound):
        gateway.client.update(grant.name, ttl=60)
    assert gateway.create(policy, grant.name).token != grant.token


def test_a_renewed_sandbox_outlives_its_first_expiry(gateway, api):
    policy = gateway.named(allow=[api.rule()])
    renewed = gateway.create(policy, ttl=2)
    gateway.client.update(renewed.name, ttl=600)
    clock = gateway.create(policy, ttl=2)
    wait_for(lambda: gateway.inside(clock).connect(api.authority)[1].status == 407)
    assert gateway.inside(renewed).get(api).status == 200


def test_a_switch_keeps_credentials_and_denials_and_drops_added_allows(gateway, api, origins):
    extra = origins.https(name="extra.test")
    common = {"secrets": {"API_KEY": api.secret()}}
    setup = gateway.named(allow=[api.rule()], params=["repo"], **common)
    locked = gateway.named(allow=[api.rule(paths=["/${repo}/**"])], params=["repo"], **common)
    no_deletes = "{host: api.test, methods: [DELETE]}"
    grant = gateway.create(setup, params={"repo": "app"}, allow=[extra.rule()], deny=[no_deletes])
    inside, key = gateway.inside(grant), {"X-Api-Key": grant.env["API_KEY"]}
    assert (inside.get(extra).status, inside.get(api, key).status) == (200, 200)

    after = gateway.client.update(grant.name, locked)
    assert (after.token, after.env, after.expires) == (grant.token, grant.env, grant.expires)
    assert inside.get(extra).reason == "host_not_allowed"
    assert inside.get(api, key).reason == "path_not_allowed"
    assert inside.get(api, key, "/app/x", "DELETE").reason == "denied"
    assert inside.get(api, key, "/app/x").status == 200
    assert (len(extra.requests), len(api.requests)) == (1, 2)


def test_a_reload_reaches_connected_and_waiting_sandboxes(gateway, origins, pki):
    gone, kept = Held("tcp", origins), Held("tcp", origins)
    policy = gateway.named(allow=[gone.rule, kept.rule])
    busy, idle = gateway.create(policy), gateway.create(policy)
    for _ in range(6):  # so that each worker has met it
        gateway.inside(idle).open(gone.origin).close()
    gone.open(gateway.inside(busy), pki)
    kept.open(gateway.inside(busy), pki)
    gateway.write_named(policy, allow=[kept.rule])  # noticed without a signal
    assert not gone.receive()
    assert kept.carries()
    gateway.says(f"policy {policy} reloaded", gateway.stderr.index(f"sandbox {idle.name} created"))
    assert gateway.inside(idle).connect(gone.origin.authority)[1].status == 403


def test_a_broken_policy_keeps_its_last_good_state_and_a_removed_one_allows_nothing(gateway, api):
    policy = gateway.named(allow=[api.rule()])
    inside = gateway.inside(gateway.create(policy))
    gateway.write_named(policy, "allow: [")
    gateway.says(f"policy {policy} not reloaded, keeping the last good one")
    assert inside.get(api).status == 200
    assert gateway.inside(gateway.create(policy)).get(api).status == 200
    gateway.named(allow=[])  # the others still reload

    (gateway.policies / f"{policy}.yaml").unlink()
    gateway.says(f"policy {policy} removed")
    assert inside.get(api).status == 403
    assert len(api.requests) == 2


def test_an_included_file_is_watched_too(gateway, api):
    part = gateway.policies / "parts" / "team.yaml"
    part.parent.mkdir(exist_ok=True)
    part.write_text("allow: []")
    inside = gateway.inside(gateway.create(gateway.named(include=["./parts/team.yaml"])))
    assert inside.get(api).status == 403
    part.write_text(f"allow: [{api.rule()}]\n...\n")
    wait_for(lambda: inside.get(api).status == 200)
