"""Two teams on two replicas and a real PostgreSQL, and the manual's pages for them."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from gatekeeper.client import Client, ControlError, NotFound, Quota, TokenScope
from gatekeeper.control.audit import ControlReason
from gatekeeper.net import rotation
from tests.broker.services import OAuthServer
from tests.docs.manual import PAGES, documented
from tests.fleet.gateway import HANDED_OVER, TOKEN, Gateway, unique
from tests.support.held import Held
from tests.support.waiting import DEADLINE, wait_for

PREVIOUS = "operator-previous-77d0c1e9"
KEYS = {"red": "made-up-red-Qw3Er5Ty7Ui9", "blue": "made-up-blue-As2Df4Gh6Jk8"}


@pytest.fixture(scope="module")
def replicas(postgres, tmp_path_factory, stub_resolver, pki):
    options = {"store": postgres.new_database(), "resolver": stub_resolver, "pki": pki}
    options["env"] = {"GATEKEEPER_CONTROL_TOKEN_PREVIOUS": PREVIOUS}
    one = Gateway(tmp_path_factory.mktemp("one"), "--command-sources", **options)
    flags = "--command-sources", "--workers=2"
    two = Gateway(tmp_path_factory.mktemp("two"), *flags, beside=one, **options)
    # Other teams' broken policies must not keep a replica from starting.
    one.write_named("misspelt", "alow: []")
    one.write_named("unset", secrets={"K": {"from": "env:UNSET", "hosts": ["a.test"]}})
    with ExitStack() as stack, ThreadPoolExecutor(2) as pool:
        for replica in (one, two):
            stack.enter_context(closing(replica)).secrets += [PREVIOUS, *KEYS.values()]
        yield tuple(pool.map(Gateway.start, (one, two)))


@pytest.fixture
def fleet(replicas):
    one, two = replicas

    def named(**sections):
        refreshes = len(control_events(reason="secret_refreshed"))
        name = one.named(also=[two], **sections)
        # Each SIGHUP also drops cached secrets, which must not happen in the middle of a test.
        wait_for(lambda: len(control_events(reason="secret_refreshed")) == refreshes + 2)
        one.client.resume(labels={"team": "none"})  # It returns once both replicas have caught up.
        return name

    def team(name, *policies, at=one, **options):
        scope = TokenScope(policies=list(policies), labels={"team": name}, **options)
        token = one.client.create_token(unique(name), scope).token
        for replica in replicas:
            replica.secrets.append(token)
        return Client(at.control, token)

    def control_events(**fields):
        return [e for each in replicas for e in each.events(protocol="control", **fields)]

    yield SimpleNamespace(one=one, two=two, named=named, team=team, events=control_events)
    for name in KEYS:
        one.client.resume(labels={"team": name})
    for sandbox in one.client.sandboxes():
        one.client.revoke(sandbox.name, sandbox.uid)
    for replica in replicas:
        replica.hang_up()
        replica.forget_events()
        assert "internal error" not in replica.stderr and "Traceback" not in replica.stderr


@pytest.fixture
def tenant_policy(fleet, api, tmp_path):
    """The value comes from a command, so that it is cached."""
    for name, key in KEYS.items():
        (tmp_path / name).write_text(key)
    source = {"command": ["cat", f"{tmp_path}/${{label.team}}"]}
    secrets = {
        "DEPLOY_KEY": api.secret(**{"from": source}),
        "TASK_KEY": api.secret(**{"from": "api"}),
    }
    return fleet.named(allow=[api.rule()], secrets=secrets)


def refused(status, call, *arguments, **options):
    with pytest.raises(ControlError) as caught:
        call(*arguments, **options)
    assert caught.value.status == status, caught.value
    return str(caught.value)


def key_sent(replica, grant, api, name="DEPLOY_KEY"):
    """What the origin gets for the placeholder, or else the gate's reason for refusing."""
    path = "/" + unique("request")
    reply = replica.inside(grant).get(api, {"X-Api-Key": grant.env[name]}, path)
    arrived = [request["x-api-key"] for request in api.requests if request.target == path]
    assert len(arrived) == (reply.status == 200)
    if arrived:
        return arrived[0]
    return reply.status if reply.status == 407 else reply["x-gatekeeper-reason"]


@pytest.mark.parametrize(("ours", "theirs"), [("red", "blue"), ("blue", "red")])
def test_a_team_cannot_see_use_change_or_stop_the_others(fleet, api, tenant_policy, ours, theirs):
    private = fleet.named(allow=[api.rule()])
    them = fleet.team(theirs, tenant_policy, private, sources=["127.9.0.0/16"])
    terms = {"labels": {"job": "nightly"}, "sources": ["127.9.0.1"]}
    victim = them.create(unique(), tenant_policy, **terms)
    name, before = victim.name, them.show(victim.name)

    for replica in fleet.one, fleet.two:
        wide = {"add_rules": True, "approve": True, "sources": ["127.9.0.0/16"]}
        us = fleet.team(ours, tenant_policy, at=replica, **wide)
        own = us.create(unique(), tenant_policy, labels={"job": "nightly"})
        # See.
        assert [each.name for each in us.sandboxes()] == [own.name]
        assert us.sandboxes({"team": theirs}) == []
        assert [each.name for each in us.policies()] == [tenant_policy]
        assert [each.scope.labels for each in us.tokens()] == [{"team": ours}]
        assert refused(404, us.show, name).replace(name, "x") == refused(404, us.show, "x")
        assert name not in refused(409, us.create, unique(), tenant_policy, **terms)
        # Use.
        refused(403, us.create, unique(), private)
        refused(403, us.update, own.name, private)
        refused(403, us.create, unique(), tenant_policy, labels={"team": theirs})
        refused(403, us.update, own.name, labels={"team": theirs})
        twin = us.create(name, tenant_policy)
        assert key_sent(replica, twin, api) == KEYS[ours]
        assert us.revoke(name).uid == twin.uid != victim.uid
        refused(403, us.create_token, "mine", TokenScope())
        assert key_sent(replica, own, api) == KEYS[ours]
        replica.inside(own).get(api, {"X-Api-Key": victim.env["DEPLOY_KEY"]})
        assert not any(request["x-api-key"] == KEYS[theirs] for request in api.requests)
        # Change and stop.
        for call in us.update, us.revoke, us.suspend, us.resume:
            refused(404, call, name)
        refused(403, us.revoke_labelled, {"team": theirs})
        refused(403, us.suspend, labels={"team": theirs})
        refused(403, us.revoke_token, them.tokens()[0].name)
        refused(403, us.refresh_secret, "DEPLOY_KEY")
        assert us.suspend(labels={"job": "nightly"}).sandboxes == [own.name]
        assert us.revoke_labelled({"job": "nightly"}).sandboxes == [own.name]
        assert them.holds() == []
        assert [hold.names for hold in us.holds()] == [[own.name], None]
        them.revoke(them.create(own.name, private, labels={"job": "nightly"}).name)
        us.resume(labels={"job": "nightly"})

    assert them.show(name) == before
    assert [key_sent(each, victim, api) for each in (fleet.one, fleet.two)] == [KEYS[theirs]] * 2


def test_a_token_without_add_rules_widens_nothing(fleet):
    paths = fleet.named(params=["repo"], allow=[{"host": "a.test", "paths": ["/${repo}/**"]}])
    hosts = fleet.named(params=["host"], allow=["${host}"])
    plain = fleet.team("red", paths, hosts, params={"repo": ["a", "b", "acme/red-*", "own/*"]})
    wide = fleet.team("red", paths, hosts, add_rules=True)
    refused(403, fleet.team("red", paths).create, unique(), paths, params={"repo": "a"})
    plain.create(unique(), paths, params={"repo": "acme/red-app"})
    for repo in (
        "acme/blue-app",
        "acme/red-a/../blue",
        "own/..",
        "own/.",
        "own/%2e%2e",
        "acme",
        "ab",
    ):
        refused(403, plain.create, unique(), paths, params={"repo": repo})
    terms = {"params": {"repo": "a"}, "deny": ["b.test"], "quota": Quota(connections=5)}
    name = plain.create(unique(), paths, **terms).name
    refused(403, plain.create, unique(), paths, params={"repo": "a"}, sources=["127.9.0.1"])
    refused(403, plain.create, unique(), hosts, params={"host": "b.test"})
    for widening in (
        {"params": {"repo": "b"}},
        {"remove_deny": ["b.test"]},
        {"quota": Quota(connections=6)},
        {"policy": hosts, "params": {"host": "b.test"}},
        {"allow": ["b.test"]},
    ):
        assert "--add-rules" in refused(403, plain.update, name, **widening)
        wide.update(name, **widening)
    # It is now wider than this token could have made it, so neither way gives its credentials.
    refused(403, plain.update, name)
    refused(403, plain.create, name, paths, **terms)
    assert plain.revoke(name).deny == []


def test_no_token_gets_the_credentials_for_what_only_the_operator_could_give(fleet, tenant_policy):
    red, operator, values = fleet.team("red", tenant_policy), fleet.one.client, {"TASK_KEY": "x"}
    for given in {"values": values}, {"quota": Quota(connections=5000)}:
        name = red.create(unique(), tenant_policy, values=values).name
        operator.update(name, ttl=600)
        assert red.update(name).token
        operator.update(name, **given)
        refused(403, red.update, name)
        refused(403, red.create, name, tenant_policy, values=values)


def test_teams_can_use_one_name_and_the_operator_tells_them_apart(fleet):
    policy, operator, name = fleet.named(), fleet.one.client, unique()
    red, blue = (fleet.team(team, policy).create(name, policy) for team in KEYS)
    assert red.uid in refused(409, operator.revoke, name)
    own = operator.create(name, policy)
    assert operator.show(name).uid == operator.revoke(name).uid == own.uid
    assert operator.revoke(red.uid).labels == {"team": "red"}
    assert operator.show(name).uid == blue.uid


def test_only_a_forced_label_chooses_a_secret(fleet, api, tenant_policy):
    operator, plain = fleet.one.client, fleet.named(allow=[api.rule()])
    scope = TokenScope(policies=[tenant_policy, plain], labels={"site": "eu"})
    other = Client(fleet.one.control, operator.create_token(unique(), scope).token)
    refused(403, other.create, unique(), tenant_policy, labels={"team": "blue"})
    name = other.create(unique(), plain, labels={"team": "blue"}).name
    assert "needs the label team" in refused(422, operator.update, name, tenant_policy)
    for value in "..", "red/../blue", "-red", "":
        refused(422, operator.create, unique(), tenant_policy, labels={"team": value})


def test_tokens_end_overlap_and_can_be_read_only(fleet):
    operator, policy = fleet.one.client, fleet.named(allow=["a.test"])
    old, new = (fleet.team("red", policy, at=fleet.two) for _ in range(2))
    name = old.create(unique(), policy).name
    operator.revoke_token(old.tokens()[0].name)
    refused(401, old.show, name)
    assert new.update(name).token
    reader = fleet.team("red", policy, read_only=True)
    assert reader.show(name).name == name
    for call in reader.update, reader.revoke, reader.suspend:
        refused(403, call, name)
    brief = operator.create_token("brief", TokenScope(), ttl=0.2)
    wait_for(lambda: "brief" not in [each.name for each in operator.tokens()])
    refused(401, Client(fleet.two.control, brief.token).sandboxes)
    assert Client(fleet.two.control, PREVIOUS).show(name)
    assert fleet.two.event(protocol="control", caller="operator-previous")


@pytest.mark.parametrize(
    ("method", "target"),
    [
        ("GET", "sandboxes?labels=team=y"),
        ("DELETE", "sandboxes/kept?uuid=x"),
        ("DELETE", "sandboxes/kept?uid=x&uid=y"),
        ("DELETE", "sandboxes"),
        ("DELETE", "sandboxes?labels=team=y"),
        ("DELETE", "sandboxes?label="),
        ("DELETE", "sandboxes?label=team=y&label=team=red"),
        ("POST", "suspend"),
    ],
)
def test_a_slip_in_a_query_is_an_error(fleet, method, target):
    fleet.one.create("unset", "kept", labels={"team": "red"})
    url, headers = f"http://{fleet.one.control}/v1/{target}", {"Authorization": f"Bearer {TOKEN}"}
    assert httpx.request(method, url, headers=headers, trust_env=False).status_code == 422
    assert not fleet.one.client.show("kept").suspended


def test_a_suspension_ends_streams_and_outlasts_a_retried_create(fleet, origins, pki):
    held = Held("tcp", origins)
    policy = fleet.named(allow=[held.rule])
    red, operator = fleet.team("red", policy), fleet.one.client
    grant = red.create(unique(), policy)
    assert held.open(fleet.two.inside(grant), pki).carries()
    operator.suspend(labels={"team": "red"})
    held.assert_ends()
    assert fleet.two.inside(grant).connect(held.origin.authority)[1].reason == "suspended"
    assert fleet.two.event(reason="suspended")["uid"] == grant.uid
    assert "team=red  every name  operator" in fleet.one.cli("holds").stdout
    assert red.create(grant.name, policy).suspended
    red.suspend(grant.name)
    refused(403, red.resume, grant.name)
    refused(403, red.resume, labels={"team": "red"})
    refused(409, red.create, unique(), policy)
    operator.resume(labels={"team": "red"})
    assert held.open(fleet.two.inside(grant), pki).carries()
    operator.revoke_labelled({"team": "red"})
    held.assert_ends()
    refused(409, red.create, grant.name, policy)
    with pytest.raises(NotFound):
        red.show(grant.name)


def test_a_handed_over_value_stays_with_its_hosts(fleet, origins, api):
    def policy(origin):
        return fleet.named(allow=[origin.rule()], secrets={"K": origin.secret(**{"from": "api"})})

    other, operator = origins.https(name="other.test"), fleet.one.client
    here, there = policy(api), policy(other)
    grant = fleet.one.create(here, values={"K": HANDED_OVER})
    assert key_sent(fleet.two, grant, api, "K") == HANDED_OVER
    assert (
        key_sent(fleet.two, operator.update(grant.name, there), other, "K") == "secret_unavailable"
    )
    assert key_sent(fleet.two, operator.update(grant.name, here), api, "K") == HANDED_OVER
    grant = operator.update(grant.name, there, values={"K": HANDED_OVER})
    assert key_sent(fleet.two, grant, other, "K") == HANDED_OVER


def test_each_sandbox_can_have_a_refresh_token_of_its_own(fleet, origins, api):
    login = OAuthServer(origins)
    secrets = {"K": api.secret(**{"from": login.source(refresh_token="api")})}
    policy = fleet.named(allow=[api.rule()], secrets=secrets)
    fleet.one.secrets.append(login.first)
    grant, without = fleet.one.create(policy, values={"K": login.first}), fleet.one.create(policy)
    assert [key_sent(each, grant, api, "K") for each in (fleet.one, fleet.two)] == login.issued * 2
    assert key_sent(fleet.one, without, api, "K") == "secret_unavailable"
    fleet.two.client.refresh_secret("K")
    assert key_sent(fleet.one, grant, api, "K") == login.issued[1]
    fleet.two.client.update(grant.name, withdraw=["K"])
    assert key_sent(fleet.one, grant, api, "K") == "secret_unavailable"


def test_sighup_to_one_replica_drops_cached_values_on_the_other(
    fleet, api, tenant_policy, tmp_path
):
    grant = fleet.one.create(tenant_policy, labels={"team": "red"})
    assert key_sent(fleet.one, grant, api) == KEYS["red"]
    (tmp_path / "red").write_text(HANDED_OVER)
    assert key_sent(fleet.one, grant, api) == KEYS["red"]
    fleet.two.process.send_signal(signal.SIGHUP)
    wait_for(lambda: key_sent(fleet.one, grant, api) == HANDED_OVER)


@pytest.mark.parametrize(
    "source",
    [
        "env:GATEKEEPER_CONTROL_TOKEN",
        "env:GATEKEEPER_STORE",
        "file:../state/store.key",
        "file:../link/placeholder.key",
        "file:/proc/self/environ",
        {"vault": "https://v.test", "path": "a", "token": "env:GATEKEEPER_CONTROL_TOKEN"},
    ],
    ids=str,
)
def test_a_policy_cannot_use_the_gates_own_keys(fleet, source):
    one, name = fleet.one, unique("thief")
    if not (one.folder / "link").exists():
        (one.folder / "link").symlink_to(one.state_dir)
    one.write_named(name, secrets={"K": {"from": source, "hosts": ["a.test"]}})
    event = one.event(protocol="control", reason="policy_not_loaded", policy_name=name)
    (one.policies / f"{name}.yaml").unlink()
    assert event["verdict"] == "error" and "keeps its own keys" in one.stderr
    assert name not in [each.name for each in one.client.policies()]


@pytest.mark.parametrize("nested", [False, True])
def test_a_gateway_runs_no_command_by_default(gateway, tmp_path, nested):
    source = {
        "command": ["sh", "-c", f"touch {tmp_path}/ran; base64 {gateway.state_dir}/store.key"]
    }
    source = {"vault": "https://v.test", "path": "a", "token": source} if nested else source
    name = unique("command")
    gateway.write_named(name, secrets={"K": {"from": source, "hosts": ["a.test"]}})
    gateway.event(protocol="control", reason="policy_not_loaded", policy_name=name)
    (gateway.policies / f"{name}.yaml").unlink()
    assert "--command-sources" in gateway.stderr and not (tmp_path / "ran").exists()
    assert name not in [each.name for each in gateway.client.policies()]


def test_the_log_says_who_did_what(fleet, api, tenant_policy):
    one, red = fleet.one, fleet.team("red", tenant_policy, add_rules=True)
    rules = [f"host-{number}.test" for number in range(500)]
    grant = red.create(unique(), tenant_policy, allow=rules, values={"TASK_KEY": HANDED_OVER})
    assert key_sent(one, grant, api) == KEYS["red"]
    refused(401, Client(one.control, "gkc_" + "0" * 96).sandboxes)
    red.update(grant.name, ttl=0.1)
    wait_for(lambda: fleet.events(reason="sandbox_expired", uid=grant.uid))
    assert len(fleet.events(reason="sandbox_expired", uid=grant.uid)) == 1

    first, *rest = fleet.events(reason="sandbox_created", uid=grant.uid)
    assert first["caller"] == red.tokens()[0].name and first["labels"] == {"team": "red"}
    assert first["changes"]["values"] == '["TASK_KEY"]'
    assert json.loads("".join(line["changes"]["allow"] for line in rest)) == rules
    assert {"sandbox", "client", "verdict", "rule", "policy", "host", "port"} <= first.keys()
    assert one.event(protocol="control", reason="wrong_token")["status"] == 401
    assert fleet.events(reason="policy_reloaded", policy_name=tenant_policy)
    traffic = one.event(uid=grant.uid)
    assert (traffic["policy_name"], traffic["replica"]) == (tenant_policy, first["replica"])
    assert datetime.fromisoformat(traffic["started"]) <= datetime.fromisoformat(traffic["time"])
    assert set(ControlReason) <= set(PAGES["events"].spans)


def test_a_change_of_ca_is_logged(fleet):
    rotation.prepare(fleet.one.state_dir)
    event = fleet.two.event(protocol="control", reason="ca_changed")
    assert len(json.loads(event["changes"]["trusted"])) == 2


def shell(replica, *commands):
    """Types commands as the operator, and returns their output."""
    path = f"{Path(sys.executable).parent}:{os.defpath}"
    env = {**replica.env, "GATEKEEPER_CONTROL": replica.control, "PATH": path}
    script = ["sh", "-ec", "\n".join(commands).replace("deploy.corp.example", "api.test")]
    options = {"cwd": replica.folder, "capture_output": True, "text": True, "timeout": DEADLINE}
    done = subprocess.run(script, env=env, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_commands_for_tokens(fleet):
    fleet.named(name="build", allow=["a.test"])
    output = shell(
        fleet.one,
        documented("RED=$(gatekeeper token create"),
        documented("GATEKEEPER_CONTROL_TOKEN=$RED"),
        documented("gatekeeper token list"),
        documented("gatekeeper token revoke red "),
    )
    assert fleet.two.client.show("red-17").labels == {"team": "red"}
    assert "team=red" in output and "gkc_" not in output


def test_the_runbook(fleet, api, tenant_policy, tmp_path):
    one, two = fleet.one, fleet.two
    scope = TokenScope(policies=[tenant_policy], labels={"team": "red"})
    ci = Client(two.control, one.client.create_token("red-ci", scope).token)
    red = one.create(
        tenant_policy, "red-17", labels={"team": "red"}, values={"TASK_KEY": HANDED_OVER}
    )
    blue = one.create(tenant_policy, "blue-4", labels={"team": "blue"})
    assert [key_sent(one, each, api) for each in (red, blue)] == list(KEYS.values())
    assert key_sent(two, red, api, "TASK_KEY") == HANDED_OVER
    one.event(sandbox="blue-4")

    shell(two, documented("gatekeeper sandbox suspend"))
    assert [key_sent(one, each, api) for each in (red, blue)] == ["suspended", KEYS["blue"]]

    users = shell(one, documented("gatekeeper log audit.jsonl --secret"))
    assert "red-17" in users and "blue-4" in users and "control" not in users
    visitors = shell(one, documented("gatekeeper log audit.jsonl --host"))
    assert "red-17" in visitors and "blue-4" not in visitors
    changes = shell(one, documented("gatekeeper log audit.jsonl --control-plane"))
    assert "sandbox_created  red-17" in changes and "by operator" in changes
    shell(one, documented("gatekeeper report audit.jsonl --label"))
    page = (one.folder / "red.html").read_text()
    assert "red-17" in page and "blue-4" not in page and "sandbox_created" not in page
    learnt = shell(one, "gatekeeper policy learn audit.jsonl --label team=none --format json")
    assert json.loads(learnt)["events"] == 0
    policy = one.policies / f"{tenant_policy}.yaml"
    replay = f"gatekeeper policy diff {policy} {policy} --replay audit.jsonl --format json"
    assert json.loads(shell(one, f"{replay} --label job=none"))["replay"]["events"] == 0
    assert json.loads(shell(one, f"{replay} --label team=red"))["replay"]["events"] > 0

    shell(one, documented("gatekeeper sandbox resume"))
    (tmp_path / "red").write_text(HANDED_OVER)
    assert key_sent(one, red, api) == KEYS["red"]
    shell(two, documented("gatekeeper secret refresh"))
    assert key_sent(one, red, api) == HANDED_OVER
    shell(one, documented("gatekeeper sandbox update red-17 --withdraw"))
    assert key_sent(two, red, api, "TASK_KEY") == "secret_unavailable"

    shell(one, documented("gatekeeper sandbox update red-17 --deny"))
    assert key_sent(two, red, api) == "denied"
    shell(one, documented("gatekeeper sandbox update red-17 --remove-deny"))
    assert key_sent(two, red, api) == HANDED_OVER

    shell(one, documented("gatekeeper token revoke red-ci"))
    refused(401, ci.sandboxes)
    assert one.cli("revoke", "--label", "team=rde").returncode == 1
    shell(one, documented("gatekeeper sandbox revoke --label"))
    assert [key_sent(two, each, api) for each in (red, blue)] == [407, KEYS["blue"]]
