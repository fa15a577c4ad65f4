"""Both ends of TLS in memory, with the standard library's SSLObject as the peer."""

import random
import ssl
from contextlib import suppress

import pytest
import trustme

from gatekeeper.net.tls_session import RECORD_BYTES, SLICE_BYTES, TlsSession, TlsState

SIZES = [1, RECORD_BYTES, SLICE_BYTES - 100, SLICE_BYTES, SLICE_BYTES + 1, 5 * SLICE_BYTES + 7]


class Peer:
    """Is also the session's transport."""

    def __init__(self, version):
        authority = trustme.CA()
        server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        authority.issue_cert("api.test").configure_cert(server)
        authority.configure_trust(client)
        client.maximum_version = version
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.ssl = client.wrap_bio(self.incoming, self.outgoing, server_hostname="api.test")
        self.session = TlsSession(self, server, None)
        for _ in range(3):
            with suppress(ssl.SSLWantReadError):
                self.ssl.do_handshake()
            self.session.continue_handshake(self.outgoing.read())

    def write(self, data):
        self.incoming.write(data)

    def writelines(self, pieces):
        self.write(b"".join(pieces))

    def sealed(self, data, record_bytes=RECORD_BYTES):
        for start in range(0, len(data), record_bytes):
            self.ssl.write(data[start : start + record_bytes])
        return self.outgoing.read()

    def received(self):
        pieces = []
        with suppress(ssl.SSLWantReadError):
            while True:
                pieces.append(self.ssl.read(RECORD_BYTES))
        return b"".join(pieces)


@pytest.fixture(params=[ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=["1.2", "1.3"])
def peer(request):
    return Peer(request.param)


@pytest.mark.parametrize("record_bytes", [100, 5000, RECORD_BYTES])
def test_every_whole_record_is_read_wherever_the_input_is_cut(peer, record_bytes):
    for size in SIZES:
        for cut in (0, 1, 3, 20, SLICE_BYTES + 3):
            data = random.randbytes(size)
            sealed = peer.sealed(data, record_bytes)
            early = peer.session.decrypt(sealed[: max(len(sealed) - cut, 0)], False)
            assert len(early) > size - cut - record_bytes - 1
            late = peer.session.decrypt(sealed[max(len(sealed) - cut, 0) :], False)
            assert (early + late, peer.session.state) == (data, TlsState.OPEN)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("after", [b"", bytes(3 * SLICE_BYTES)], ids=["last", "followed"])
def test_what_precedes_close_notify_is_kept(peer, size, after):
    data = random.randbytes(size)
    sealed = peer.sealed(data)
    with suppress(ssl.SSLWantReadError):
        peer.ssl.unwrap()
    assert peer.session.decrypt(sealed + peer.outgoing.read() + after, False) == data
    assert peer.session.state is TlsState.CLOSED


def test_nothing_is_read_from_a_damaged_record_on(peer):
    data = random.randbytes(2 * SLICE_BYTES)
    good, damaged = peer.sealed(data), bytearray(peer.sealed(data))
    damaged[100] ^= 1
    assert peer.session.decrypt(good + damaged, False) == data
    assert peer.session.state is TlsState.FAILED


@pytest.mark.parametrize("before", [[], [b""], [b"head", b"size line"]])
def test_pieces_are_sent_whole_and_in_order(peer, before):
    for size in SIZES:
        pieces = [*before, random.randbytes(size)]
        peer.session.send(pieces, sum(map(len, pieces)))
        assert peer.received() == b"".join(pieces)
