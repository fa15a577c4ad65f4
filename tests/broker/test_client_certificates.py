"""`in: [tls]`, against a real nginx that asks for a certificate."""

import json
import socket
import subprocess
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from urllib.parse import unquote

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from gatekeeper.broker.certificates import ClientCertificate
from gatekeeper.broker.sources import Unavailable
from gatekeeper.exchange.scrub import SecretMatcher
from gatekeeper.policy import PolicyError, loads
from tests.fleet.gateway import Gateway
from tests.support.checks import assert_failed
from tests.support.gate import GATEKEEPER, policy_text
from tests.support.origins import LOOPBACK, Origin
from tests.support.ports import reserved_port
from tests.support.programs import require
from tests.support.waiting import wait_for
from tests.support.wire import Reply

CLIENTS = trustme.CA()
CONFIG = """
daemon off; master_process off; pid pid; events {{}}
http {{
  access_log off;
  client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t;
  uwsgi_temp_path t; scgi_temp_path t;
  ssl_certificate server.pem; ssl_certificate_key server.pem; ssl_client_certificate ca.pem;
  ssl_protocols TLSv1.2 TLSv1.3; ssl_verify_depth 2; ssl_session_cache shared:s:1m;
  server {{ listen 127.0.0.1:{0} ssl http2; ssl_verify_client optional; {2} }}
  server {{ listen 127.0.0.1:{1} ssl; ssl_verify_client on; {2} }}
}}
"""
ANSWER = """return 200 '{"who": "$ssl_client_s_dn", "connection": $connection,
"resumed": "$ssl_session_reused", "http": "$server_protocol", "pem": "$ssl_client_escaped_cert"}';
""".replace("\n", " ")


def identity(name, ca=CLIENTS, **options):
    return ca.issue_cert(f"{name}.test", common_name=name, **options)


def pem(issued):
    return issued.private_key_and_cert_chain_pem.bytes()


def key_line(issued):
    return issued.private_key_pem.bytes().decode().splitlines()[1]


class Site:
    scheme = "https"
    authority, url, rule = Origin.authority, Origin.url, Origin.rule

    def __init__(self, port, name="api.test"):
        self.port, self.name = port, name


@pytest.fixture(scope="module")
def nginx(tmp_path_factory, pki):
    """Returns a site at which a certificate is optional, and one that demands it."""
    folder = tmp_path_factory.mktemp("nginx")
    (folder / "server.pem").write_bytes(pem(pki.ca.issue_cert("api.test", "other.test")))
    CLIENTS.cert_pem.write_to_path(folder / "ca.pem")

    def listens(port):
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with reserved_port() as optional, reserved_port() as strict:
        (folder / "conf").write_text(CONFIG.format(optional, strict, ANSWER))
        command = [require("nginx"), "-p", folder, "-c", "conf", "-e", "log"]
        with subprocess.Popen(command) as process:
            try:
                wait_for(lambda: listens(strict))
                yield Site(optional), Site(strict)
            finally:
                process.kill()


@pytest.fixture
def bank(gate, tmp_path):
    """Saves a certificate, and makes the harness search for its key."""

    def save(site, name="alice", issued=None, **options):
        issued = issued or identity(name)
        gate.secrets.append(key_line(issued))
        (tmp_path / "draft").write_bytes(pem(issued))
        file = (tmp_path / "draft").replace(tmp_path / "client.pem")
        return {"BANK": {"from": f"file:{file}", "hosts": [site.authority], "in": "tls", **options}}

    return save


def seen(reply):
    assert reply.status == 200, reply.body
    answer = json.loads(reply.body)
    return answer | {"who": answer["who"].partition(",")[0].removeprefix("CN=")}


def test_a_server_that_demands_one_gets_it_and_the_log_says_so(gate, nginx, bank):
    site, issued = nginx[1], identity("alice", CLIENTS.create_child_ca())
    gate.load(allow=[site.rule()])
    assert gate.open(site).request().status == 400
    gate.load(allow=[site.rule()], secrets=bank(site, issued=issued))
    answer = seen(gate.open(site).request())
    assert answer["who"] == "alice"
    assert unquote(answer["pem"]).encode() == issued.cert_chain_pems[0].bytes()
    assert gate.event(status=200, port=site.port)["secrets_sent"] == ["BANK"]


def test_no_request_outside_its_scope_shares_its_connection(gate, connect, nginx, bank):
    site, other = nginx[0], Site(nginx[0].port, "other.test")
    secrets = bank(site, paths=["/pay/**"], methods=["GET"])
    gate.load(allow=[site.rule(), other.rule()], secrets=secrets)
    client = connect(site)
    calls = [("GET", "/pay/1"), ("GET", "/"), ("DELETE", "/pay/1"), ("GET", "/pay/2")]
    answers = [seen(client.request(*call)) for call in calls]
    answers.append(seen(connect(other).request("GET", "/pay/1")))
    assert [each["who"] for each in answers] == ["alice", "", "", "alice", ""]
    assert answers[0]["connection"] == answers[3]["connection"]
    assert {each["resumed"] for each in answers} == {"."}
    assert not gate.event(path="/", port=site.port).get("secrets")


def test_rotation_and_removal_hold_from_the_next_request(gate, connect, nginx, bank):
    site = nginx[0]
    gate.load(allow=[site.rule()], secrets=bank(site))
    client = connect(site)
    assert seen(client.request())["who"] == "alice"
    bank(site, "bob")
    assert seen(client.request())["who"] == "bob"
    gate.load(allow=[site.rule()])
    assert seen(client.request())["who"] == ""


def test_removing_it_ends_a_response_that_is_open(gate, origins, bank):
    api = origins.https(lambda request: b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n")
    gate.load(allow=[api.rule()], secrets=bank(api))
    wire = gate.open(api).send_request()
    wait_for(lambda: api.requests)
    gate.load(allow=[api.rule()])
    assert gate.event(port=api.port, verdict="deny")["secrets_sent"] == ["BANK"]
    wire.close()


def test_the_key_is_masked_and_its_placeholder_is_never_swapped(gate, origins, bank):
    issued = identity("alice")
    api = origins.https(lambda request: Reply(pem(issued)))
    gate.load(allow=[api.rule()], secrets=bank(api, issued=issued))
    reply = gate.open(api).request(headers={"X-Api-Key": gate.placeholder("BANK")})
    assert api.requests[0]["x-api-key"] == gate.placeholder("BANK")
    assert b"*" * 64 in reply.body and issued.cert_chain_pems[0].bytes() in reply.body


def test_an_expired_one_is_refused_before_any_dial(gate, origins, bank):
    api, old = origins.https(), identity("old", not_after=datetime.now(UTC) - timedelta(days=2))
    gate.load(allow=[api.rule()], secrets=bank(api, issued=old))
    event = assert_failed(gate, gate.open(api).request(), "secret_unavailable", 503)
    assert "valid only from" in event["detail"] and api.untouched


def test_each_sandbox_has_its_own_certificate_and_connections(nginx, resolver, pki, tmp_path):
    site, issued = nginx[0], {name: identity(name) for name in ("alice", "bob")}
    secrets = {"BANK": {"from": "api", "hosts": [site.authority], "in": ["tls"]}}
    with closing(Gateway(tmp_path, resolver=resolver, pki=pki)) as gateway:
        gateway.secrets += map(key_line, issued.values())
        policy = gateway.start().named(allow=[site.rule()], secrets=secrets)
        values = [{"BANK": pem(issued[name]).decode()} for name in ("alice", "bob", "alice")]
        grants = [gateway.create(policy, values=each) for each in values]
        grants.append(gateway.create(gateway.named(allow=[site.rule()])))
        answers = [seen(gateway.inside(grant).get(site)) for grant in grants]
    assert [each["who"] for each in answers] == ["alice", "bob", "alice", ""]
    assert len({each["connection"] for each in answers}) == 4
    assert {each["resumed"] for each in answers} == {"."}


@pytest.mark.parametrize("kind", trustme.KeyType)
def test_a_file_may_be_saved_in_any_order(kind):
    issued = identity("alice", CLIENTS.create_child_ca(), key_type=kind)
    parts = [each.bytes() for each in (*issued.cert_chain_pems[::-1], issued.private_key_pem)]
    saved = ClientCertificate(b"Bag Attributes\n".join(parts).replace(b"\n", b"\r\n"))
    assert saved.chain_pem == ClientCertificate(pem(issued)).chain_pem
    matcher = SecretMatcher((saved.private_text,))
    assert matcher.find(parts[-1]) and not matcher.find(saved.chain_pem.replace(b"\n", b""))


def test_a_bad_value_is_explained():
    issued = identity("alice")
    certificate, key = issued.cert_chain_pems[0].bytes(), issued.private_key_pem.bytes()
    locked = serialization.load_pem_private_key(key, None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"made-up"),
    )
    for value, cause in (
        (certificate, "one PEM text"),
        (key, "one PEM text"),
        (certificate + locked, "passphrase"),
        (certificate + identity("bob").private_key_pem.bytes(), "belongs to none"),
    ):
        with pytest.raises(Unavailable, match=cause):
            ClientCertificate(value)


BANK = {"from": "file:/client.pem", "hosts": ["api.test"], "in": ["tls"]}


@pytest.mark.parametrize(
    ("secrets", "cause"),
    [
        ({"A": BANK | {"in": ["tls", "header:X-Key"]}}, "no other position"),
        ({"A": BANK | {"inject": {"header": "X-Key"}}}, "does not go with in: tls"),
        ({"A": BANK | {"files": {"path": "~/a", "template": "{secret}"}}}, "does not go with"),
        ({"A": BANK, "B": BANK}, "both client certificates"),
    ],
)
def test_a_policy_cannot_send_the_key_or_leave_the_choice_open(secrets, cause):
    with pytest.raises(PolicyError, match=cause):
        loads(policy_text(allow=["api.test"], secrets=secrets))


def test_the_review_commands_know_it(tmp_path):
    allow = [{"host": "api.test", "private": LOOPBACK}]
    tests = [
        {"allow": "GET https://api.test/pay/1", "secret": "BANK"},
        {"deny": "GET https://api.test/", "secret": "BANK"},
    ]
    secrets = {"BANK": BANK | {"paths": ["/pay/**"]}}
    (tmp_path / "old.yaml").write_text(policy_text(allow=allow))
    (tmp_path / "new.yaml").write_text(policy_text(allow=allow, secrets=secrets, tests=tests))

    def policy(*words):
        command = [*GATEKEEPER, "policy", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert policy("check", "new.yaml").returncode == policy("test", "new.yaml").returncode == 0
    told = policy("explain", "new.yaml", "--format", "json", "https://api.test/pay/1")
    assert json.loads(told.stdout)["secrets"] == ["BANK"]
    changes = policy("diff", "old.yaml", "new.yaml")
    assert changes.returncode == 1 and "BANK" in changes.stdout
