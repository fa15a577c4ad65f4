"""mitmproxy's own addons, loaded by name."""

import pytest

from tests.support.checks import assert_refused
from tests.support.wire import Reply


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # from importing mitmproxy
def test_each_does_its_job_and_none_widens_the_policy(make_gate, origins, tmp_path):
    from mitmproxy import http, io
    from mitmproxy.test import tflow

    api, forbidden = origins.https(), origins.https(name="other.test")
    api.respond = lambda request: Reply(b"a cat")
    (tmp_path / "local.txt").write_text("from disk")
    saved = tflow.tflow(resp=http.Response.make(200, b"replayed"))
    saved.request = http.Request.make("GET", f"https://{api.authority}/saved")
    with open(tmp_path / "saved.flows", "wb") as file:
        io.FlowWriter(file).add(saved)
    names = "anticache anticomp blocklist map-local map_remote modifybody modify-headers"
    options = [
        "block_list=|~u /ads|404",
        f"map_local=|/local|{tmp_path / 'local.txt'}",
        f"map_remote=|{api.authority}/away|{forbidden.authority}/",
        "map_remote=|/old|/new",
        "modify_body=|~s|cat|dog",
        "modify_headers=|~q|X-Added|yes",
        f"server_replay={tmp_path / 'saved.flows'}",
    ]
    flags = [f"--addon={name}" for name in (*names.split(), "serverplayback")]
    flags += [f"--addon-option={option}" for option in options]
    gate = make_gate({"allow": [api.rule()]}, *flags).start()

    def get(path, headers=()):
        return gate.open(api).request("GET", path, dict(headers))

    assert get("/old", {"If-None-Match": '"1"', "Accept-Encoding": "gzip"}).body == b"a dog"
    assert (get("/local").body, get("/saved").body) == (b"from disk", b"replayed")
    assert get("/ads").status == 404
    assert_refused(gate, get("/away"), "host_not_allowed")
    [request] = api.requests
    assert (request.target, request["x-added"]) == ("/new", "yes")
    assert b"if-none-match" not in api.received.lower() and b"gzip" not in api.received
    assert forbidden.untouched


def test_an_addon_that_holds_back_an_event_stream_is_named_once(make_gate, origins):
    api = origins.https()
    flags = "--addon=modifybody", "--addon-option=modify_body=|1|2"
    gate = make_gate({"allow": [api.rule()]}, *flags).start()
    assert gate.open(api).request().status == 200
    assert "holds back" not in gate.stderr
    api.respond = lambda request: Reply([b"data: 1\n\n"], {"Content-Type": "text/event-stream"})
    assert [gate.open(api).request().body for _ in range(2)] == [b"data: 2\n\n"] * 2
    gate.says("addon modifybody holds back a stream (text/event-stream) from api.test")
    assert gate.stderr.count("holds back") == 1
