"""The control API: who may call it, what it takes, and what it can never do."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from gatekeeper.client import Client, ControlError, NotFound, Quota, Rate
from gatekeeper.control.catalog import CatalogEntry
from gatekeeper.control.records import PolicyInputs, PolicyTemplate
from tests.fleet.gateway import HANDED_OVER, TOKEN, unique
from tests.support.waiting import DEADLINE


@pytest.fixture
def http(gateway):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    url = f"http://{gateway.control}"
    with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=DEADLINE) as client:
        yield client


@pytest.fixture(scope="module")
def plain(shared_gateway):
    secrets = {
        "API_KEY": {"from": "env:API_KEY", "hosts": ["api.test"]},
        "TASK_KEY": {"from": "api", "hosts": ["task.test"]},
    }
    return shared_gateway.named(allow=[{"host": "api.test", "methods": ["GET"]}], secrets=secrets)


def test_nothing_is_answered_without_the_operators_token(gateway, http, plain):
    grant = gateway.create(plain)
    for wrong in ("", "Bearer", f"Bearer {grant.token}", f"Basic {TOKEN}", f"Bearer {TOKEN}x"):
        for method, path in (("DELETE", f"/v1/sandboxes/{grant.name}"), ("GET", "/openapi.json")):
            assert http.request(method, path, headers={"Authorization": wrong}).status_code == 401
    assert gateway.client.show(grant.name).uid == grant.uid


def test_the_api_describes_itself_and_serves_no_page(http):
    schema = http.get("/openapi.json").json()
    assert set(schema["paths"]["/v1/sandboxes/{name}"]) == {"put", "patch", "delete", "get"}
    assert {"env", "ca"} <= set(schema["components"]["schemas"]["Grant"]["properties"])
    assert schema["security"]
    assert {http.get(path).status_code for path in ("/docs", "/redoc", "/")} == {404}


def test_create_can_be_repeated_even_at_the_same_time(gateway, plain):
    name, terms = unique(), {"labels": {"a": "1"}, "values": {"TASK_KEY": HANDED_OVER}}
    with ThreadPoolExecutor(6) as pool:
        grants = list(pool.map(lambda _: gateway.create(plain, name, **terms), range(6)))
    assert all(grant == grants[0] for grant in grants)
    for other in ({"values": {"TASK_KEY": "another"}}, {"ttl": 5}, {"allow": ["more.test"]}):
        with pytest.raises(ControlError, match="exists on other terms") as error:
            gateway.create(plain, name, **terms | other)
        assert error.value.status == 409


def test_a_late_repeat_of_create_does_not_undo_an_update(gateway, plain):
    grant, locked = gateway.create(plain), gateway.named()
    gateway.client.update(grant.name, locked)
    assert gateway.create(plain, grant.name).policy == locked


def test_the_context_manager_revokes_its_own_sandbox_and_no_other(gateway, plain):
    client = gateway.client
    with pytest.raises(ZeroDivisionError), client.sandbox("managed", plain) as grant:
        assert grant.token not in repr(grant)
        raise ZeroDivisionError
    with pytest.raises(NotFound):
        client.show("managed")
    with client.sandbox("managed", plain):
        client.revoke("managed")
        successor = client.create("managed", plain)
    assert client.show("managed").uid == successor.uid


def test_a_wrong_url_does_not_pass_for_a_sandbox_that_is_gone(gateway):
    with pytest.raises(ControlError) as error:
        Client(f"http://{gateway.control}/elsewhere", TOKEN).revoke("job")
    assert not isinstance(error.value, NotFound)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"policy": "../policies/x"}, "there is no policy"),
        ({"policy": "/etc/passwd"}, "there is no policy"),
        ({"denny": ["a.test"]}, "denny"),
        ({"quota": {"conections": 1}}, "conections"),
        ({"secrets": {"X": {"from": "env:OTHER_KEY", "hosts": ["a.test"]}}}, "secrets"),
        ({"include": ["/etc/passwd"]}, "include"),
        ({"allow": ["a.test\nsecrets: {X: {from: 'env:OTHER_KEY', hosts: [a.test]}}"]}, "one line"),
        ({"allow": ["{host: a.test}\u2028include: [/etc/passwd]"]}, "one line"),
        ({"allow": [{"include": "/etc/passwd"}]}, "not a key"),
        ({"allow": ["${x}"]}, "not a param"),
        ({"allow": ["api.test"]}, "operator's secret API_KEY"),
        ({"allow": [{"host": "*", "foreign_credentials": "allow"}]}, "operator's secret API_KEY"),
        ({"allow": [{"host": "task.test", "tls": "passthrough"}]}, "opaque"),
        ({"deny": ["not a host"]}, "api:"),
        ({"values": {"API_KEY": HANDED_OVER}}, "from: api"),
        ({"values": {HANDED_OVER: "x"}}, "from: api"),
        ({"values": {"TASK_KEY": [HANDED_OVER]}}, "string"),
        ({"values": {"TASK_KEY": f"{HANDED_OVER}\r\nX-More: 1"}}, "one line"),
        ({"params": {"repo": "x"}}, "takes no param"),
        ({"ttl": 0}, "above zero"),
        ({"ttl": 1e12}, "at most 30 days"),
        ({"ttl": "nan"}, "above zero"),
        ({"labels": {"a": "\x1b[2J"}}, "one line"),
        ({"labels": {"a": "\ud800"}}, "label"),
        ({"sources": ["10.0.0.0/8"]}, "one IP address"),
        ({"sources": ["0.0.0.0"]}, "no client"),
        ({"quota": {"requests": {"amount": 1, "seconds": 0}}}, "counts over"),
        ({"quota": {"connections": -1}}, "above zero"),
        ({"trust_dir": "trust"}, "absolute"),
    ],
)
def test_a_bad_call_is_explained_and_changes_nothing(gateway, http, plain, body, cause):
    def call(method, name, body):
        headers = {"Content-Type": "application/json"}
        return http.request(method, f"/v1/sandboxes/{name}", content=body, headers=headers)

    existing = gateway.create(plain)
    before = gateway.client.sandboxes()
    answer = call("PUT", "bad", json.dumps({"policy": plain} | body))
    assert answer.status_code == 422
    assert cause in answer.json()["detail"]
    assert HANDED_OVER not in answer.text
    assert call("PATCH", existing.name, json.dumps(body)).status_code == 422
    assert gateway.client.sandboxes() == before


def test_odd_names_and_bodies_are_refused(gateway, http, plain):
    for name in ("a:b", "a b", "-a", "é", "a" * 129, "a\n", "a\0"):
        with pytest.raises(ControlError, match="a name is"):
            gateway.create(plain, name)
    headers = {"Content-Type": "application/json"}
    for body, status in ((b"{", 422), (b"\xff", 400), (b" " * 2**20 + b"{}", 413)):
        assert http.put("/v1/sandboxes/a", content=body, headers=headers).status_code == status


KEY = {"from": "env:API_KEY", "hosts": ["api.test"]}
# On one line, so that their place does not tell them apart.
TWINS = ["api.test", {"host": "api.test", "foreign_credentials": "${p}"}]


@pytest.mark.parametrize(
    ("sections", "value"),
    [
        ({"secrets": {"K": KEY | {"in": ["json:${p}"]}}}, "echoed"),
        ({"secrets": {"K": KEY | {"inject": {"header": "${p}"}}}}, "User-Agent"),
        ({"secrets": {"K": KEY | {"methods": ["${p}"]}}}, "DELETE"),
        ({"secrets": {"K": KEY}, "allow": ["${p}"]}, "api.test"),
        ({"secrets": {"K": KEY}, "allow": [{"host": "api.test", "methods": ["${p}"]}]}, "PUT"),
        ({"secrets": {"K": KEY}, "deny": [{"host": "*.test", "except": ["${p}"]}]}, "api.test"),
        (json.dumps({"params": ["p"], "secrets": {"K": KEY}, "allow": TWINS}), "allow"),
    ],
)
def test_a_param_cannot_widen_an_operators_secret(gateway, sections, value):
    policy = gateway.named(sections if isinstance(sections, str) else sections | {"params": ["p"]})
    with pytest.raises(ControlError, match="operator's secret K"):
        gateway.create(policy, params={"p": value})


@pytest.mark.parametrize(
    "sections",
    [
        {"secrets": {"K": KEY | {"from": "env:${p}"}}},
        {"secrets": {"K": KEY | {"from": "file:/run/${p}"}}},
        {"secrets": {"K": KEY | {"from": "${p}"}}},
        {"secrets": {"K": KEY | {"hosts": ["${p}"]}}},
        {"include": ["./parts/${p}.yaml"]},
        {"include": [{"preset": "${p}"}]},
        {"include": [{"file": "./parts/source.yaml", "name": "${p}"}]},
    ],
)
def test_a_policy_whose_params_could_name_a_source_or_its_hosts_does_not_load(gateway, sections):
    (gateway.policies / "parts").mkdir(exist_ok=True)
    part = {"params": ["name"], "secrets": {"K": KEY | {"from": "env:${name}"}}}
    (gateway.policies / "parts/source.yaml").write_text(json.dumps(part))
    gateway.write_named(name := unique("unsafe"), params=["p"], **sections)
    try:
        gateway.says(f"policy {name} not loaded")
        with pytest.raises(ControlError, match="there is no policy"):
            gateway.create(name, params={"p": "OTHER_KEY"})
    finally:
        (gateway.policies / f"{name}.yaml").unlink()


def test_a_param_narrows_the_paths_of_an_operators_secret(gateway, api):
    paths = ["/repos/${repo}/**"]
    secrets = {"API_KEY": api.secret(paths=paths)}
    policy = gateway.named(params=["repo"], allow=[api.rule(paths=paths)], secrets=secrets)
    ours, theirs = (gateway.create(policy, params={"repo": r}) for r in ("acme/app", "acme/site"))
    for grant, status in ((ours, 200), (theirs, 403)):
        key = {"X-Api-Key": grant.env["API_KEY"]}
        assert gateway.inside(grant).get(api, key, "/repos/acme/app/x").status == status
    assert len(api.requests) == 1


def test_a_param_names_the_repository_of_a_minted_token_beside_other_params():
    app = {"github_app": "1", "private_key": "env:KEY", "repos": ["${repo}"]}
    secret = {"from": app | {"permissions": {"contents": "read"}}, "hosts": ["api.test"]}
    policy = {"params": ["port", "repo"], "secrets": {"K": secret}}
    policy["allow"] = [{"host": "api.test", "paths": ["/${repo}/**"]}, "tcp://db.test:${port}"]
    named = CatalogEntry(PolicyTemplate("p", {"p": json.dumps(policy).encode()}, ("port", "repo")))
    terms = PolicyInputs("p", (("port", "5432"), ("repo", "acme/app")))
    assert named.policy(terms).secrets["K"].spec.repos == ("acme/app",)
    assert named.policy(PolicyInputs("p", terms.params)) is named.policy(terms)


def test_a_param_names_a_repository_and_a_branch_but_grants_no_other_action(gateway):
    def create(value, **git):
        rule = {"host": "api.test", "git": {"repos": ["${repo}"], **git}}
        policy = gateway.named(params=["repo", "p"], allow=[rule], secrets={"K": KEY})
        return gateway.create(policy, params={"repo": "acme/app", "p": value})

    for ref, value in (("refs/heads/${p}/**", "fix"), ("${p}", "refs/heads/fix")):
        assert create(value, push=[ref]).params["p"] == value
    with pytest.raises(ControlError, match="operator's secret K"):
        create("upload", lfs=["${p}"])


@pytest.mark.parametrize("scheme", ["https", "http"])
def test_a_mirrors_secret_is_not_widened_through_a_host_that_leads_to_it(gateway, api, scheme):
    host, secret = f"{scheme}://registry.test", api.secret(inject={"header": "X-Api-Key"})
    rule = api.rule(host=host, methods=["GET"], forward=api.url)
    grant = gateway.create(gateway.named(allow=[rule], secrets={"K": secret}))
    for added in (host, f"{scheme}://*.test"):
        with pytest.raises(ControlError, match="operator's secret K"):
            gateway.client.update(grant.name, allow=[added])
    with pytest.raises(ControlError, match="forward:"):
        gateway.client.update(grant.name, allow=[{"host": "other.test", "forward": api.url}])
    assert gateway.client.update(grant.name, allow=["other.test"]).allow == ["other.test"]


def test_no_rule_opens_the_control_api(gateway, api, origins):
    port, twin = gateway.listener("control")[1], origins.tcp()
    named = {"host": f"tcp://api.test:{port}", "private": ["127.0.0.0/8"]}
    rules = ["tcp://127.0.0.0/8:1-65535", named]
    inside = gateway.inside(gateway.create(gateway.named(), allow=rules))
    for host in ("127.0.0.1", "[::ffff:127.0.0.1]", "api.test"):
        assert inside.connect(f"{host}:{port}")[1].reason == "forbidden_address"
    assert inside.connect(f"127.0.0.1:{twin.port}")[1].status == 200


def test_the_commands_cover_a_sandboxes_life(gateway, plain):
    flags = ("--ttl=1h30m", "--label=team=a b", "--source=127.0.0.5", "--value=TASK_KEY")
    flags += ("--max-requests=600/m", "--max-bytes=1.5 MiB/10s", "--allow=*.docs.test")
    made = gateway.cli("create", "life", "--policy", plain, *flags, env={"TASK_KEY": HANDED_OVER})
    assert made.returncode == 0, made.stderr
    assert "proxy    http://life:gks_" in made.stdout
    shown = gateway.client.show("life")
    assert round((shown.expires - shown.created).total_seconds()) == 5400
    assert shown.quota == Quota(1000, Rate(600, 60), Rate(3 * 2**19, 10))
    assert (shown.labels, shown.values) == ({"team": "a b"}, ["TASK_KEY"])

    changed = gateway.cli("update", "life", "--max-connections=5", "--format=sh")
    assert "export TASK_KEY=gk_" in changed.stdout
    assert "connections=5 requests=600/60s" in gateway.cli("show", "life").stdout
    gateway.create(plain, "unlabelled")
    listed = gateway.cli("list", "--label", "team=a b").stdout.splitlines()
    assert [line.split()[0] for line in listed] == ["NAME", "life"]
    assert [gateway.cli("revoke", "life").returncode for _ in range(2)] == [0, 1]


@pytest.mark.parametrize(
    ("flags", "env", "code", "cause"),
    [
        (["--ttl=soon"], {}, 2, "such as 90s"),
        (["--max-bytes=10"], {}, 2, "50MB/h"),
        ([f"--value=TASK_KEY={HANDED_OVER}"], {}, 2, "never the secret itself"),
        ([], {"GATEKEEPER_CONTROL_TOKEN": "wrong"}, 2, "operator's token"),
        (["--control=nowhere:port"], {}, 2, "HOST:PORT"),
    ],
)
def test_a_bad_command_says_why(gateway, plain, flags, env, code, cause):
    done = gateway.cli("create", "bad", "--policy", plain, *flags, env=env)
    assert (done.returncode, done.stdout) == (code, "")
    assert cause in done.stderr and HANDED_OVER not in done.stderr
