"""What we rely on in the pinned mitmproxy and h2. A new pin must pass these."""

from importlib.metadata import files, version

import h2.events
import pytest
from hyperframe.frame import GoAwayFrame

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.limits import KIB, MIB
from gatekeeper.proxy.client_hello import read_hello
from gatekeeper.proxy.mitm.http2 import STREAM_WINDOW, GoAwayReceived, H2Connection

GET = [(b":method", b"GET"), (b":scheme", b"https"), (b":path", b"/"), (b":authority", b"a.test")]


def test_the_release_is_the_pinned_one_and_its_code_embeds_no_private_key():
    assert version("mitmproxy") == "12.2.3"
    code = [file.read_text("utf-8") for file in files("mitmproxy") if file.suffix == ".py"]
    assert len(code) > 100
    assert not any("PRIVATE KEY-----\nM" in text for text in code)


def hello(*names):
    def sized(size, data):
        return len(data).to_bytes(size) + data

    extensions = b"".join(b"\0\0" + sized(2, sized(2, b"\0" + sized(2, name))) for name in names)
    body = b"\3\3" + bytes(33) + sized(2, b"\x13\1") + b"\1\0" + sized(2, extensions)
    return b"\x16\3\1" + sized(2, b"\1" + sized(3, body))


def test_a_hello_gives_one_normal_name_or_is_refused():
    whole = hello(b"API.test")
    assert read_hello(whole, False).name == "api.test"
    assert not any(read_hello(whole[:size], False) for size in range(len(whole)))
    assert read_hello(hello(), False).name is None
    for names in ([b"a.test", b"b.test"], [b"a.test\n"], [b"a b"], [b""]):
        with pytest.raises(Refusal, match="bad_hello"):
            read_hello(hello(*names), False)


def receive(connection, data):
    events = connection.receive_data(data)
    while connection.incoming_buffer.has_more:
        events += connection.receive_data(b"")
    return events


@pytest.fixture
def pair():
    client, server = (H2Connection(side, 4 * MIB, 16 * KIB, 64 * KIB) for side in (True, False))
    receive(client, server.data_to_send())
    client.send_headers(1, GET, end_stream=True)
    receive(server, client.data_to_send())
    server.send_headers(1, [(b":status", b"200")])
    return client, server


def data_in(events):
    return sum(len(event.data) for event in events if isinstance(event, h2.events.DataReceived))


def test_data_beyond_the_window_waits_until_it_is_acknowledged_and_trailers_follow_it(pair):
    client, server = pair
    server.send_data(1, bytes(STREAM_WINDOW + 5))
    server.send_trailers(1, [(b"x", b"y")])
    assert data_in(receive(client, server.data_to_send())) == STREAM_WINDOW
    assert server.stream_buffers[1]

    client.acknowledge_received_data(STREAM_WINDOW, 1)
    receive(server, client.data_to_send())
    events = receive(client, server.data_to_send())
    assert data_in(events) == 5
    assert isinstance(events[-2], h2.events.TrailersReceived)
    assert not server.stream_buffers.get(1)


def test_a_stream_outlives_a_goaway(pair):
    client, server = pair
    [leaving] = client.receive_data(GoAwayFrame(last_stream_id=1).serialize())
    assert isinstance(leaving, GoAwayReceived)
    assert leaving.last_stream_id == 1
    server.send_data(1, b"rest", end_stream=True)
    assert data_in(receive(client, server.data_to_send())) == 4


def test_a_value_is_sent_without_huffman_coding_whose_time_grows_as_its_square(pair):
    client, server = pair
    cookie = (b"cookie", b"a1" * 4 * KIB)
    client.send_headers(3, [*GET, cookie], end_stream=True)
    assert cookie[1] in (sent := client.data_to_send())
    assert cookie in server.receive_data(sent)[0].headers
