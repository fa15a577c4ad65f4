import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
import trustme
from cryptography import x509

from gatekeeper.net.ca import LEAF_LIFE, Authority
from gatekeeper.net.tls import Leaves
from gatekeeper.state import StateError, placeholder_key


def presented(server_context):
    """The leaf that a handshake in memory yields."""
    client_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    client_context.check_hostname, client_context.verify_mode = False, ssl.CERT_NONE
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client, server = client_context.wrap_bio(down, up), server_context.wrap_bio(up, down, True)
    for end in (client, server, client):
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    return x509.load_der_x509_certificate(client.getpeercert(True))


@pytest.mark.parametrize("jump", [LEAF_LIFE * 0.9, LEAF_LIFE * 5, -LEAF_LIFE * 5])
def test_a_cached_leaf_is_replaced_before_it_ends_and_when_the_clock_jumps(
    tmp_path, monkeypatch, jump
):
    authority = Authority.open(tmp_path)
    leaves = Leaves(authority)
    first = presented(leaves.context("api.test", False))
    assert presented(leaves.context("api.test", False)) == first
    assert first.public_key() != authority.certificate.public_key()

    then = datetime.now(UTC) + jump
    monkeypatch.setattr(time, "time", then.timestamp)
    second = presented(leaves.context("api.test", False))
    assert second.not_valid_before_utc < then < second.not_valid_after_utc - timedelta(days=1)


def test_processes_that_start_at_once_agree_on_their_keys(tmp_path):
    def keys(_):
        return Authority.open(tmp_path / "new").certificate_pem, placeholder_key(tmp_path / "new")

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(keys, range(8)))) == 1
    assert {file.stat().st_mode & 0o777 for file in (tmp_path / "new").iterdir()} == {0o600}


def test_a_damaged_key_file_is_named_and_left_alone(tmp_path):
    leaf = Authority.open(tmp_path / "good").issue("api.test", datetime.now(UTC))
    for content, cause in ((b"half a file", "not a usable CA"), (b"".join(leaf), "constraints")):
        (tmp_path / "ca-key.pem").write_bytes(content)
        with pytest.raises(StateError, match=cause):
            Authority.open(tmp_path)
        assert (tmp_path / "ca-key.pem").read_bytes() == content
    (tmp_path / "placeholder.key").write_text("")
    with pytest.raises(StateError, match="too short"):
        placeholder_key(tmp_path)


def test_a_client_that_trusts_only_a_companys_root_accepts_a_leaf_of_its_intermediate():
    root = trustme.CA()
    upper = root.create_child_ca()
    own = upper.create_child_ca()
    parts = (own.private_key_pem, own.cert_pem, upper.cert_pem, root.cert_pem)
    leaves = Leaves(Authority(b"".join(part.bytes() for part in parts)))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    root.configure_trust(context)
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = context.wrap_bio(down, up, server_hostname="api.test")
    for end in (client, leaves.context("api.test", False).wrap_bio(up, down, True)):
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    client.do_handshake()
    assert client.getpeercert()["subjectAltName"] == (("DNS", "api.test"),)
