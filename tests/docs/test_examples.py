"""The examples that no page's scene covers: Python, the benchmark, and an audit event."""

import json
import threading

from tests.docs.manual import PAGES, documented
from tests.docs.reader import reading
from tests.docs.scenes import arrived, save_named_policies
from tests.support.programs import require
from tests.support.wire import Reply, in_two_pieces

# Without it, no response would be held in the first place.
READS_BODIES = "\n\ndef response(flow):\n    flow.response.headers['X-Held'] = 'yes'\n"


def test_the_python_client_makes_locks_and_revokes_a_sandbox(tmp_path, pki):
    with reading(tmp_path, pki) as reader:
        save_named_policies(reader)
        reader.save("example.py", documented("import subprocess"))
        reader.prepare(
            documented("export GATEKEEPER_CONTROL=127.0.0.1:3129 GATEKEEPER_CONTROL_TOKEN=$("),
            documented("gatekeeper serve --policies ./policies &"),
        )
        code, output = reader.type("python example.py")
        assert code == 0 and "403" in output, output
        assert arrived(reader) == [("GET", "/repos/acme/app")]
        assert reader.type("gatekeeper sandbox show job-18")[0] == 1


def test_the_addons_refuse_mark_and_stream(make_gate, origins, tmp_path):
    first_read = threading.Event()

    def respond(request):
        if request.target == "/events":
            events = in_two_pieces(b"data: 1\n\n", first_read, b"data: 2\n\n")
            return Reply(events, {"Content-Type": "text/event-stream"})
        return Reply()

    api = origins.https(respond)
    mine, streams = tmp_path / "mine.py", tmp_path / "streams.py"
    mine.write_text(documented("from mitmproxy import http"))
    streams.write_text(documented("def responseheaders") + READS_BODIES)
    gate = make_gate({"allow": [api.rule()]}, f"--addon={mine}", f"--addon={streams}").start()

    refused = gate.open(api).request("DELETE")
    assert (refused.status, refused.body) == (403, b"Ask a person to delete this.\n")
    assert gate.event(method="DELETE")["reason"] == "addon_refused" and api.untouched

    assert gate.open(api).request()["x-held"] == "yes"
    assert api.requests[0]["x-sandbox"] == "local"

    wire = gate.open(api).send_request("GET", "/events")
    pieces = wire.stream_body(wire.read_head())
    assert next(pieces) == b"data: 1\n\n"
    first_read.set()
    assert b"".join(pieces) == b"data: 2\n\n"


def test_the_benchmark_measures_in_its_smallest_form(tmp_path, pki):
    require("nginx")
    with reading(tmp_path, pki) as reader:
        reader.take_checkout()
        smallest = "--only request --proxies gatekeeper --quick --format json"
        reader.prepare(f"export MAKEFLAGS=--silent ARGS='{smallest}'")
        code, output = reader.type(f"{{ {documented('make bench')}\n}} 2>/dev/null")
        assert code == 0, output
        result = json.loads(output)
        assert result["figures"][0]["medians"]["gatekeeper"] > 0 and not result["failures"]


def test_the_audit_event_has_the_fields_of_a_real_one(gate, origins):
    api = origins.https()
    gate.load(allow=[api.rule()], secrets={"API_KEY": api.secret()})
    gate.open(api).request("POST", "/v1/messages", {"X-Api-Key": gate.placeholder()}, b"{}")
    real, shown = gate.event(port=api.port), json.loads(PAGES["events"].blocks("json")[0])
    chain = "follows", "opens_file", "signature", "chain"
    assert [field for field in real if field not in chain] == list(shown)
    for field in "sandbox", "protocol", "verdict", "reason", "method", "path", "status", "secrets":
        assert real[field] == shown[field]
