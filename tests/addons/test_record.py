"""`--addon record`: mitmproxy's own programs open its files, and no credential is in them."""

import gzip
import json
import runpy
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.canary import SECRETS, assert_clean
from tests.support.gate import Gate
from tests.support.waiting import DEADLINE, wait_for
from tests.support.websocket import WebSocket, echo_messages
from tests.support.wire import Reply

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # from importing mitmproxy
TOKEN = "ghp_" + "a1B2" * 9


@pytest.fixture(scope="module")
def shared_gate(tmp_path_factory, stub_resolver, pki):
    flags = "--addon=record", "--addon-option=record_body_mib=1"
    folder = tmp_path_factory.mktemp("gate")
    with closing(Gate(folder, None, *flags, resolver=stub_resolver, pki=pki)) as gate:
        yield gate.start()


def file_of(gate, suffix):
    [file] = (gate.state_dir / "recordings").glob(f"*.{suffix}")
    return file


def recorded(gate, origin):
    """The origin's one exchange, as mitmproxy reads it from the flow file and from the HAR."""
    from mitmproxy.io import read_flows_from_paths

    wait_for(lambda: f":{origin.port}/" in file_of(gate, "har").read_text(), "the entry")
    flows = read_flows_from_paths([file_of(gate, "flows"), file_of(gate, "har")])
    from_flows, from_har = [flow for flow in flows if flow.request.port == origin.port]
    return from_flows, from_har


def test_both_files_hold_the_exchange_with_its_placeholder(gate, api, connect):
    api.respond = lambda request: Reply(b"you sent " + request["x-api-key"].encode())
    key = gate.placeholder()
    assert connect(api).request("POST", "/v1?a=b", {"X-Api-Key": key}, b"hello").status == 200
    assert (api.requests[0]["x-api-key"], api.requests[0].body) == (SECRETS["API_KEY"], b"hello")
    assert api.requests[0]["content-length"] == "5"
    for flow in recorded(gate, api):
        assert (flow.request.path, flow.request.content) == ("/v1?a=b", b"hello")
        assert flow.request.headers["x-api-key"] == key
        assert flow.response.content.startswith(b"you sent ")
    for suffix in "flows", "har":
        assert_clean(file_of(gate, suffix).read_bytes(), suffix, gate.secrets)
        assert file_of(gate, suffix).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("suffix", ["flows", "har"])
def test_mitmdump_opens_a_file_while_the_gate_runs(gate, api, suffix, tmp_path):
    gate.open(api).request("GET", "/opened")
    recorded(gate, api)
    program = Path(sys.executable).with_name("mitmdump")
    command = [program, "--no-server", "--set", f"confdir={tmp_path}", "-r", file_of(gate, suffix)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE * 3)
    assert done.returncode == 0 and f"{api.authority}/opened" in done.stdout, done


def test_the_sandboxs_own_credentials_are_redacted(gate, origins):
    site = origins.https()
    gate.load(allow=[site.rule()])
    answer = json.dumps({"access_token": "own-issued", "note": f"see {TOKEN}", "key": "kept"})
    headers = {"Content-Encoding": "gzip", "Set-Cookie": "id=own-session"}
    site.respond = lambda request: Reply(gzip.compress(answer.encode()), headers)
    key = f"-----BEGIN PRIVATE KEY-----\n{'A' * 64}\nown+tail\n-----END PRIVATE KEY-----"
    login = {"Authorization": "Bearer own-login"}
    reply = gate.open(site).request("POST", "/?token=own-query&a=b", login, key.encode())
    assert gzip.decompress(reply.body).decode() == answer
    assert site.requests[0]["authorization"] == "Bearer own-login"
    for flow in recorded(gate, site):
        assert flow.request.path == "/?token=REDACTED&a=b"
        expected = {"access_token": "REDACTED", "note": "see REDACTED", "key": "kept"}
        assert flow.response.json() == expected
    for suffix in "flows", "har":
        written = file_of(gate, suffix).read_bytes()
        assert not [own for own in (b"own-", b"own+", TOKEN.encode()) if own in written]


def test_events_pass_as_they_come_and_are_recorded_whole(gate, api):
    got_first = threading.Event()

    def events():
        yield b"data: 1\n\n"
        assert got_first.wait(DEADLINE)
        yield b"data: 2\n\n"

    api.respond = lambda request: Reply(events(), {"Content-Type": "text/event-stream"})
    wire = gate.open(api).send_request()
    pieces = wire.stream_body(wire.read_head())
    assert next(pieces) == b"data: 1\n\n"
    got_first.set()
    assert b"".join(pieces) == b"data: 2\n\n"
    assert {flow.response.content for flow in recorded(gate, api)} == {b"data: 1\n\ndata: 2\n\n"}


@pytest.mark.parametrize("coding", ["identity", "gzip"])
def test_a_large_body_passes_and_is_left_out(gate, api, coding):
    body = (gzip.compress if coding == "gzip" else bytes)(b"x" * 3 * 2**20)
    api.respond = lambda request: Reply(body, {"Content-Encoding": coding})
    assert gate.open(api).request().body == body
    flow, _ = recorded(gate, api)
    assert flow.response.raw_content is None and "left out" in flow.comment


def test_a_websockets_messages_are_recorded(gate, origins):
    api = origins.https(script=echo_messages)
    gate.load(allow=[api.rule()])
    client = WebSocket.open(gate.open(api))
    client.send(f"hello {TOKEN}")
    assert client.receive() == f"hello {TOKEN}"
    gate.hang_up()
    flow, _ = recorded(gate, api)
    messages = [(each.from_client, each.text) for each in flow.websocket.messages]
    assert messages == [(True, "hello REDACTED"), (False, "hello REDACTED")]


def _in_a_fragment(flow):
    flow.response.headers["Location"] = "https://app.test/#access_token=own-issued"


def _behind_an_escaped_quote(flow):
    flow.request.text = json.dumps({"password": 'a"own-tail'})


def _in_a_close_frame(flow):
    flow.websocket.close_reason = f"{TOKEN} has expired"


def _in_another_addons_backup(flow):
    flow.request.headers["Authorization"] = "Bearer own-login"
    flow.backup()


@pytest.mark.parametrize(
    "plant",
    [_in_a_fragment, _behind_an_escaped_quote, _in_a_close_frame, _in_another_addons_backup],
)
def test_a_credential_is_redacted_in_unusual_places(plant, monkeypatch):
    from mitmproxy import ctx
    from mitmproxy.test.tflow import twebsocketflow

    record = runpy.run_path(Path(__file__).parents[2] / "addons/record.py")
    monkeypatch.setattr(ctx, "options", SimpleNamespace(record_body_mib=1), raising=False)
    plant(flow := twebsocketflow())
    written = repr(record["_redacted_copy"](flow, record["_Capture"](0)).get_state())
    assert "own-" not in written and TOKEN not in written and "REDACTED" in written
