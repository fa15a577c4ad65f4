import sys

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gatekeeper.policy import loads, parse_request
from gatekeeper.review.learn import learn
from gatekeeper.review.proposal_text import as_yaml
from gatekeeper.review.traffic import LoggedEvent
from tests.clients.registry import WHEEL, python_index, serving
from tests.clients.sandbox import Sandbox
from tests.support.gate import GATEKEEPER


def seen(text, **fields):
    request = parse_request(text)
    event = LoggedEvent(request.scheme, "would_deny", "host_not_allowed", *request[1:6])
    return event._replace(**fields)


def proposed(*events, base=None, max_paths=50):
    return as_yaml(learn([(event, 1) for event in events], base and loads(base), max_paths))


def allowed(*events, **options):
    return yaml.safe_load(proposed(*events, **options))["allow"]


def test_a_proposal_names_exactly_what_was_seen():
    requests = [
        "a.test/x",
        "HEAD a.test/x",
        "POST a.test/y",
        "wss://b.test:8443/",
        "tcp://c.test:22",
    ]
    unread = seen("d.test", protocol="tls", method=None, path=None)
    assert allowed(*map(seen, requests), unread) == [
        {"host": "a.test", "methods": ["GET", "HEAD"], "paths": ["/x"]},
        {"host": "a.test", "methods": ["POST"], "paths": ["/y"]},
        {"host": "b.test:8443", "methods": ["GET"], "paths": ["/"], "websocket": True},
        "tcp://c.test:22",
        "d.test",
    ]


def test_many_hosts_never_become_a_wildcard_and_many_paths_are_said_to_be_open():
    assert len(allowed(*(seen(f"h{n}.a.test") for n in range(100)))) == 100
    many = [seen(f"a.test/{n}") for n in range(4)]
    assert allowed(*many, max_paths=3) == [{"host": "a.test", "methods": ["GET"]}]
    assert "Too many paths" in proposed(*many, max_paths=3)


@pytest.mark.parametrize(
    "event",
    [
        seen("10.0.0.1"),
        seen("[64:ff9b::a00:1]"),
        seen("http://169.254.169.254"),
        seen("a.test", verdict="deny", reason="private_address"),
        seen("a.test", reason="denied"),
        seen("a.test", verdict="deny", reason="host_mismatch"),
        seen("a.test", verdict="deny", reason="secret_out_of_scope", flagged=True),
        seen("a.test/a/../b"),
        seen("a.test", host="*.a.test"),
        seen("a.test", host=".a.test"),
        seen("a.test", method="ANY"),
        seen("a.test", protocol="dns", port=None, method="A"),
    ],
)
def test_what_should_not_be_allowed_unasked_is_only_a_comment(event):
    assert allowed(event) == []
    assert "# Not proposed:" in proposed(event)


def test_with_a_base_only_the_rest_is_proposed():
    base = "{allow: a.test, deny: b.test}"
    found = allowed(seen("a.test"), seen("b.test"), seen("tcp://c.test:22"), base=base)
    assert found == ["tcp://c.test:22"]


hostile = st.text() | st.lists(
    st.sampled_from(
        ["\n", "\r", "\x85", "\u2028", "allow: '*'", "- '*'", "${x}", "*", "#", '"', "a"]
    )
).map("".join)


@given(hostile, hostile, hostile, hostile, st.booleans())
def test_the_logs_text_stays_text(path, method, reason, secret, refused):
    events = [
        seen("a.test", path="/" + path, secrets=(secret,)),
        seen("a.test", method=method or "GET"),
        seen("a.test", reason=reason, flagged=refused),
    ]
    text = proposed(*events)
    assert all(map(str.isprintable, text.split("\n")))
    policy = loads(text)
    for rule in policy.allow:
        assert str(rule.target) == "https://a.test"
        assert "*" not in "".join(rule.paths)


def test_an_install_under_observe_teaches_a_policy_for_it_and_nothing_else(
    make_gate, origins, pki, tmp_path
):
    files = python_index()
    storage = origins.http(serving(files), name="files.test")
    page, kind = files["/simple/sample/"]
    page = page.replace("/packages", f"{storage.url}/packages")
    index = origins.https(serving({"/simple/sample/": (page, kind)}), name="index.test")
    other = origins.https(name="other.test")
    # The mocks are on loopback, which only the operator can grant.
    base = tmp_path / "base.yaml"
    base.write_text("allow: ['127.0.0.1:1-65535', 'http://127.0.0.1:1-65535']")

    def install(gate, folder):
        sandbox = Sandbox(gate, tmp_path)
        sandbox.enter()
        # Under --observe the index shows its own certificate, and later the gate's.
        bundle = sandbox.write("bundle.pem", gate.ca_pem + pki.file.read_text())
        sandbox.env |= dict.fromkeys(("PIP_CERT", "REQUESTS_CA_BUNDLE"), str(bundle))
        sandbox.run(
            *(sys.executable, "-m", "pip", "install", "--no-cache-dir", "--target", folder),
            *("--retries", "0", "--trusted-host", storage.authority),
            *("--index-url", f"{index.url}/simple", "sample"),
        )
        assert (tmp_path / folder / "sample.py").exists()
        return sandbox

    observing = make_gate(base.read_text(), "--observe").start()
    sandbox = install(observing, "first")
    observing.event(host="index.test", verdict="would_deny")
    observing.event(host="files.test", verdict="would_deny")
    proposal = sandbox.run(*GATEKEEPER, "policy", "learn", observing.audit_file, "--policy", base)
    assert yaml.safe_load(proposal)["allow"] == [
        {"host": storage.url, "methods": ["GET"], "paths": [f"/packages/{WHEEL}"]},
        index.authority,
    ]

    gate = make_gate(proposal).start()
    install(gate, "second")
    assert gate.connect(other.authority)[1].status == 403
    assert gate.connect(f"index.test:{other.port}")[1].status == 403
    assert other.untouched
    before = len(storage.requests)
    assert gate.open(storage).request("POST", f"/packages/{WHEEL}").status == 403
    assert gate.open(storage).request("GET", "/packages/other.whl").status == 403
    assert len(storage.requests) == before

    # The index is inspected now, so this run's log also gives its methods and paths.
    gate.event(host="index.test", method="GET")
    second = sandbox.run(*GATEKEEPER, "policy", "learn", gate.audit_file, "--policy", base)
    assert [rule for rule in yaml.safe_load(second)["allow"] if index.authority in str(rule)] == [
        {"host": index.authority, "methods": ["GET"], "paths": ["/simple/sample/"]}
    ]


def looked_up(name, rdtype="A", verdict="deny", reason="host_not_allowed"):
    return LoggedEvent("dns", verdict, reason, name, None, rdtype)


def test_a_host_that_was_refused_at_dns_gets_one_rule():
    events = looked_up("a.test"), looked_up("a.test", "AAAA"), looked_up("a.test", "HTTPS")
    assert allowed(*events) == ["a.test"]
    assert "taken for HTTPS" in proposed(*events)
    assert allowed(*events, seen("tcp://a.test:22")) == ["tcp://a.test:22"]


@pytest.mark.parametrize(
    "event",
    [
        looked_up("_8443._https.a.test", "HTTPS"),
        looked_up("_db._tcp.a.test", "SRV"),
        looked_up("a.test", "TXT"),
        looked_up("a.test", reason="denied"),
        looked_up("a.test", verdict="would_deny"),
        looked_up("10.0.0.1"),
        looked_up("closed.test"),
    ],
)
def test_other_look_ups_get_no_rule(event):
    assert not allowed(event, base="{version: 1, deny: [closed.test]}")
