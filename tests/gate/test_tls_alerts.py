"""A failure of TLS with an origin is logged with its cause and its remedy."""

import ssl

import pytest
import trustme

from gatekeeper.net.tls import origin_context
from gatekeeper.proxy.tls_failures import tls_problem
from tests.support.checks import assert_failed


def demanding(origins, pki, version):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    pki.ca.issue_cert("api.test").configure_cert(context)
    pki.ca.configure_trust(context)
    context.set_alpn_protocols(["h2", "http/1.1"])
    context.verify_mode, context.maximum_version = ssl.CERT_REQUIRED, version
    origin = origins.tcp(lambda wire: origin.serve_http(wire.start_tls(context) or wire))
    return origin


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
@pytest.mark.parametrize(("issuer", "remedy"), [(None, "in: [tls]"), ("other", "intermediate")])
def test_a_demand_for_a_certificate_is_named(
    gate, connect, origins, pki, tmp_path, version, issuer, remedy
):
    origin, file = demanding(origins, pki, version), tmp_path / "client.pem"
    site = origins.https()  # It lends the harness an https:// address at that port.
    site.port, secrets = origin.port, {}
    if issuer:
        trustme.CA().issue_cert("a.test").private_key_and_cert_chain_pem.write_to_path(file)
        secrets = {"BANK": {"from": f"file:{file}", "hosts": [site.authority], "in": "tls"}}
    gate.load(allow=[site.rule()], secrets=secrets)
    event = assert_failed(gate, connect(site).request(), "upstream_tls_failed")
    assert remedy in event["detail"] and not origin.requests
    assert event.get("secrets", []) == list(secrets)


def alert(code):
    return b"\x15\x03\x03\x00\x02\x02" + bytes([code])


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "does not speak TLS"),
        (alert(20), "damaged"),
        (alert(42), "in: [tls]"),
        (alert(43), "clientAuth"),
        (alert(44), "revoked; replace"),
        (alert(45), "renew"),
        (alert(46), "which it takes"),
        (alert(49), "denies"),
        (alert(51), "chain"),
        (alert(70), "older than TLS 1.2"),
        (alert(71), "no cipher"),
        (alert(80), "fault of its own"),
        (alert(112), "does not serve this name"),
        (alert(120), "HTTP/2"),
    ],
)
def test_each_alert_has_a_cause(client_context, answer, words):
    incoming = ssl.MemoryBIO()
    tls = client_context.wrap_bio(incoming, ssl.MemoryBIO(), server_hostname="api.test")
    incoming.write(answer)
    with pytest.raises(ssl.SSLError) as error:
        tls.do_handshake()
    assert words in tls_problem(error.value)


@pytest.fixture(scope="module")
def client_context():
    return origin_context(None)


def test_a_malformed_response_is_logged_with_its_cause(gate, origins):
    api = origins.https(lambda request: b"HTTP/1.1 200 OK\r\nA: b\r\n c\r\n\r\n")
    gate.load(allow=[api.rule()])
    assert "folded" in assert_failed(gate, gate.open(api).request(), "bad_response")["detail"]
