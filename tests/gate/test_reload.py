"""A new policy takes hold at once, on open connections too; a bad one never does."""

import signal

import pytest

from tests.support.checks import assert_hung_up, assert_refused
from tests.support.gate import policy_text
from tests.support.held import KINDS, Held
from tests.support.waiting import wait_for


def allows(gate, origin):
    return gate.connect(origin.authority)[1].status == 200


def test_an_edited_file_or_include_is_noticed(start_gate, origins):
    first, second, third = origins.https(), origins.https(), origins.https()
    gate = start_gate({"allow": [first.rule()]})
    assert allows(gate, first) and not allows(gate, second)

    team = gate.folder / "team.yaml"
    team.write_text(policy_text(allow=[second.rule()]))
    gate.write_policy(include=["./team.yaml"])
    gate.says(f"policy reloaded ({gate.policy().digest})")
    assert allows(gate, second) and not allows(gate, first)

    team.write_text(policy_text(allow=[third.rule()]) + "...\n")
    gate.says(f"policy reloaded ({gate.policy().digest})")
    assert not allows(gate, second)
    assert gate.open(third).request().status == 200
    assert gate.event(verdict="allow", port=third.port)["policy"] == gate.policy().digest


def test_a_config_map_s_symlink_swap_is_noticed(make_gate, origins):
    old, new = origins.https(), origins.https()
    gate = make_gate()

    def publish(version, origin):
        (gate.folder / version).mkdir()
        (gate.folder / version / "policy.yaml").write_text(policy_text(allow=[origin.rule()]))
        (gate.folder / "..data_tmp").symlink_to(version)
        (gate.folder / "..data_tmp").replace(gate.folder / "..data")

    publish("..1", old)
    gate.policy_file.unlink()
    gate.policy_file.symlink_to("..data/policy.yaml")
    assert allows(gate.start(), old)
    publish("..2", new)
    gate.says("policy reloaded")
    assert allows(gate, new) and not allows(gate, old)


def test_sighup_reloads_an_unchanged_file(gate, site):
    said = len(gate.stderr)
    wire = gate.open(site)
    gate.process.send_signal(signal.SIGHUP)
    gate.says(f"policy reloaded ({gate.policy().digest})", after=said)
    assert wire.request().status == 200


def test_a_bad_policy_leaves_the_last_good_one_in_force(start_gate, origins):
    kept, wanted = origins.https(), origins.https()
    gate = start_gate({"allow": [kept.rule()]})
    digest = gate.policy().digest
    good = policy_text(allow=[wanted.rule()])
    for text in [
        good + "deny: [half-writ",
        good + "alow: []\n",
        policy_text(allow=[wanted.rule()], include=["./missing.yaml"]),
        None,
    ]:
        said = len(gate.stderr)
        if text:
            gate.write_policy(text)
        else:
            gate.policy_file.unlink()
        gate.says(f"policy not reloaded, keeping {digest}", after=said)
        assert not allows(gate, wanted)
        assert gate.open(kept).request().status == 200
    assert wanted.untouched
    gate.write_policy(good)
    wait_for(lambda: allows(gate, wanted), "the mended policy")


@pytest.mark.parametrize("kind", KINDS)
def test_a_reload_ends_what_it_forbids_and_nothing_else(gate, origins, pki, kind):
    doomed, spared = (Held(kind, origins, name) for name in ("doomed.test", "spared.test"))
    gate.load(allow=[doomed.rule, spared.rule])
    for held in (doomed, spared):
        held.open(gate, pki)
        assert held.carries()
    gate.load(allow=[spared.rule])
    assert not doomed.receive()
    gate.event(verdict="deny", reason="revoked", port=doomed.origin.port)
    assert spared.carries()


def test_a_kept_alive_connection_is_judged_by_the_new_policy(gate, origins, connect):
    origin = origins.h2()
    gate.load(allow=[origin.rule()])
    client = connect(origin)
    assert client.request("DELETE").status == 200
    gate.load(allow=[origin.rule(methods=["GET"])])
    assert_refused(
        gate, client.request("DELETE"), "method_not_allowed", policy=gate.policy().digest
    )
    assert client.request().status == 200
    assert [request.method for request in origin.requests] == ["DELETE", "GET"]


def test_an_idle_connection_to_a_removed_host_is_closed(gate, origins, connect):
    origin = origins.h2()
    gate.load(allow=[origin.rule()])
    client = connect(origin)
    assert client.request().status == 200
    gate.load()
    getattr(client, "wire", client).read_to_end()
    assert len(origin.requests) == 1


def test_a_withdrawn_address_grant_reaches_open_connections(gate, origins):
    site, database = origins.https(), origins.tcp()
    gate.load(allow=[site.rule(), database.rule()])
    wire, relay = gate.open(site), gate.open(database)
    assert wire.request().status == 200
    gate.load(allow=[site.url, database.url])
    assert relay.read_to_end() == b""
    assert b" 200 " not in wire.send_request(headers={"Connection": "close"}).read_to_end()
    assert len(site.requests) == 1


def test_a_removed_secret_is_no_longer_sent(gate, api, connect):
    client, headers = connect(api), {"X-Api-Key": gate.placeholder()}
    client.request(headers=headers)
    gate.load(allow=[api.rule()])
    client.request(headers=headers)
    assert api.requests[1]["x-api-key"] == headers["X-Api-Key"]


def test_a_new_secret_ends_the_responses_that_could_show_it(gate, origins, pki):
    bound, other = Held("download", origins), Held("download", origins, "other.test")
    rules = [bound.rule, other.rule]
    gate.load(allow=rules)
    assert bound.open(gate, pki).carries() and other.open(gate, pki).carries()
    gate.load(allow=rules, secrets={"API_KEY": bound.origin.secret()})
    assert "could show" in gate.event(reason="revoked", port=bound.origin.port)["detail"]
    assert other.carries() and not bound.carries()


def test_removing_a_secret_that_rotates_ends_the_responses_that_could_show_it(
    gate, origins, pki, tmp_path
):
    fixed, rotating = Held("download", origins), Held("download", origins, "other.test")
    (file := tmp_path / "key").write_text("made-up-Aq81Lk20Zx")
    source = {"from": f"file:{file}", "hosts": [rotating.origin.authority]}
    rules = [fixed.rule, rotating.rule]
    gate.load(allow=rules, secrets={"API_KEY": fixed.origin.secret(), "ROTATING": source})
    assert fixed.open(gate, pki).carries() and rotating.open(gate, pki).carries()
    gate.load(allow=rules)
    gate.event(reason="revoked", port=rotating.origin.port)
    assert fixed.carries() and not rotating.carries()


def test_a_reload_that_starts_to_check_credentials_ends_an_open_websocket(gate, origins, pki):
    checked, other = Held("websocket", origins), Held("websocket", origins, "other.test")
    gate.load(allow=[checked.rule, other.rule])
    assert checked.open(gate, pki).carries() and other.open(gate, pki).carries()
    gate.load(allow=[checked.rule | {"foreign_credentials": "deny"}, other.rule])
    assert "credentials" in gate.event(reason="revoked", port=checked.origin.port)["detail"]
    assert other.carries()
    assert_hung_up(checked.origin)


def test_an_upload_under_way_is_ended(gate, site):
    wire = gate.open(site).send_request("PUT", "/", {"Content-Length": 10}).send(b"begun")
    wait_for(lambda: b"begun" in site.received)
    gate.load(allow=[site.rule(methods=["GET"])])
    gate.event(verdict="deny", reason="revoked", port=site.port)
    assert_hung_up(site)
    assert b" 200 " not in wire.recv()
    assert not site.requests[0].complete
