"""A refusal, `explain`, `learn` and the report offer the narrowest rule for a request."""

import pytest
import yaml

from gatekeeper.policy import PolicyError, loads, parse_request
from gatekeeper.policy.render import entry, flow
from tests.policy.test_learn import allowed, seen

BASES = ["", "allow: {host: a.test, paths: /other}", "allow: {host: a.test, mcp: {}, paths: /m}"]


def with_hint(base, text):
    return loads(f"allow:\n  - {loads(base).decide(parse_request(text)).fix}")


def passes(policy, text):
    return policy.decide(parse_request(text)).allowed


@pytest.mark.parametrize("base", BASES)
@pytest.mark.parametrize(
    ("asked", "not_asked"),
    [
        ("a.test/graphql mutation:createPullRequest", "a.test/graphql mutation:deleteRef"),
        ("a.test/graphql query:viewer", "a.test/graphql query:repository"),
        ("a.test/o/r push:refs/heads/x", "a.test/o/r push:refs/heads/main"),
        ("a.test/o/r lfs:download", "a.test/o/r lfs:upload"),
        ("a.test/rpc tool:search", "a.test/rpc tool:delete"),
        ("a.test/a/../b", "a.test/a/x/b"),
        ("a.test/a/b;v=1", "a.test/a/c"),
        ("a.test//a/b", "a.test/a/c"),
    ],
)
def test_a_hint_allows_what_was_asked_and_not_its_neighbour(base, asked, not_asked):
    fixed = with_hint(base, asked)
    assert passes(fixed, asked) and not passes(fixed, not_asked)


@pytest.mark.parametrize("base", BASES)
@pytest.mark.parametrize(
    ("path", "action"),
    [
        ("/api/graphql", "mutation:createPullRequest"),
        ("/v1/mcp", "tool:search"),
        ("/o/r.git/git-receive-pack", "push:refs/heads/x"),
        ("/o/r.git/info/lfs/objects/batch", "lfs:upload"),
    ],
)
def test_for_an_unread_body_the_hint_only_makes_the_gate_read_it(base, path, action):
    decision = with_hint(base, f"POST a.test{path}").decide(parse_request(f"a.test{path} {action}"))
    assert decision.lacking == (action,) and action.partition(":")[2] in decision.fix
    learnt = loads(yaml.safe_dump({"allow": allowed(seen(f"POST a.test{path}"))}))
    assert learnt.decide(parse_request(f"a.test{path} {action}")).lacking == (action,)


@pytest.mark.parametrize(
    ("methods", "path"),
    [(("ANY",), "/x"), (("GET",), "/" + "x" * 3000), (("POST",), "/graphql;x"), (("GET",), "*")],
)
def test_there_is_no_hint_if_it_would_open_far_more(methods, path):
    decision = loads(BASES[1]).site("https", "a.test", 443).decide(methods, path)
    assert not decision.allowed and decision.fix is None


def test_learn_replaces_too_many_paths_with_their_deepest_folders():
    events = [seen(f"a.test/pkg/{name}/{n}") for name in "ab" for n in range(3)]
    (rule,) = allowed(*events, seen("a.test/index"), max_paths=3)
    assert rule["paths"] == ["/index", "/pkg/a/**", "/pkg/b/**"]


READ_ONLY = "allow: a.test\ndeny: {host: a.test, methods: [POST, PUT, PATCH, DELETE]%s}"


@pytest.mark.parametrize(("option", "opens"), [("", False), (", websocket: false", True)])
def test_a_deny_of_post_refuses_websockets_unless_it_leaves_them_out(option, opens):
    policy = loads(READ_ONLY % option)
    assert passes(policy, "wss://a.test/") == opens
    assert passes(policy, "a.test/") and not passes(policy, "POST a.test/")
    assert loads(f"deny: {flow(entry(policy.deny[0], deny=True))}").deny == policy.deny


def test_a_deny_of_only_connect_loads_and_closes_https():
    policy = loads("allow: [.a.test, 'http://a.test']\ndeny: {host: a.test, methods: CONNECT}")
    assert not passes(policy, "a.test/")
    assert passes(policy, "http://a.test/") and passes(policy, "b.a.test/")


@pytest.mark.parametrize("keys", ["websocket: false", "methods: [GET, POST], websocket: false"])
def test_a_deny_whose_keys_could_not_work_does_not_load(keys):
    with pytest.raises(PolicyError, match=keys.split()[-2]):
        loads(f"deny: {{host: a.test, {keys}}}")
