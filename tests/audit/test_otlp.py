"""Events reach an OpenTelemetry collector, and its failures stay its own."""

import json
import subprocess
import sys
import threading

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from gatekeeper.audit.otlp import MAX_QUEUED, OtlpSender
from tests.audit.events import event
from tests.fleet.conftest import make_gateway  # noqa: F401
from tests.support.waiting import DEADLINE, wait_for
from tests.support.wire import Reply


def received(collector):
    return [
        record
        for request in collector.requests
        for resource in ExportLogsServiceRequest.FromString(request.body).resource_logs
        for record in resource.scope_logs[0].log_records
    ]


def test_the_collector_gets_the_lines_of_the_log(start_gate, origins):
    api, collector = origins.https(), origins.http()
    env = {"OTEL_EXPORTER_OTLP_HEADERS": "x-team=red"}
    flags = (f"--otlp=http://127.0.0.1:{collector.port}", "--audit-omit-paths=api.test")
    gate = start_gate({"allow": [api.rule(methods=["GET"])]}, *flags, env=env)
    for method in ("GET", "POST"):
        gate.open(api).request(method, "/private")
    of_the_file = ("chain", "signature", "follows", "opens_file")
    logged = [{k: v for k, v in each.items() if k not in of_the_file} for each in gate.events(2)]
    gate.stop()
    allowed, refused = records = received(collector)
    assert [json.loads(record.body.string_value) for record in records] == logged
    assert (allowed.severity_text, refused.severity_text) == ("INFO", "WARN")
    attributes = {each.key: each.value.string_value for each in refused.attributes}
    assert attributes["gatekeeper.reason"] == "method_not_allowed"
    assert attributes["server.address"] == "api.test"
    assert b"private" not in b"".join(request.body for request in collector.requests)
    assert (collector.requests[0].target, collector.requests[0]["x-team"]) == ("/v1/logs", "red")
    assert "--otlp" not in gate.stderr


def test_a_gateway_sends_the_events_of_its_workers_and_its_api(make_gateway, origins):  # noqa: F811
    api, collector = origins.https(), origins.http()
    gateway = make_gateway("--workers=2", f"--otlp=http://127.0.0.1:{collector.port}")
    gateway.write_named("ci", allow=[api.rule()])
    gateway.inside(gateway.start().create("ci")).open(api).request("GET", "/")
    gateway.stop()
    reasons = {json.loads(record.body.string_value)["reason"] for record in received(collector)}
    assert {"sandbox_created", "allowed"} <= reasons


def test_traffic_passes_and_drops_are_counted_when_the_collector_fails(start_gate, origins):
    api, collector = origins.https(), origins.http(lambda _: Reply(b"", status=400))
    flags = (f"--otlp=http://127.0.0.1:{collector.port}/logs", "--metrics=127.0.0.1:0")
    gate = start_gate({"allow": [api.rule()]}, *flags)
    assert [gate.open(api).request("GET", "/").status for _ in range(3)] == [200] * 3
    wait_for(lambda: "gatekeeper_otlp_dropped_total 3.0" in gate.status("/metrics")[1])
    gate.stop()
    assert gate.process.returncode == 0 and "did not confirm 3 of 3 events" in gate.stderr
    assert collector.requests[0].target == "/logs"


def test_a_collector_that_hangs_costs_bounded_memory(origins):
    asked, release, said = threading.Event(), threading.Event(), []

    def hang(_):
        asked.set()
        release.wait(DEADLINE)
        return Reply(b"")

    sender = OtlpSender(f"http://127.0.0.1:{origins.http(hang).port}/v1/logs", said.append)
    sender.add(event(host="\udc80"))
    assert asked.wait(DEADLINE)
    for _ in range(MAX_QUEUED + 5):
        sender.add(event())
    assert sender.dropped == 5
    sender.close()
    release.set()
    assert said == ["--otlp: the collector did not confirm 10,006 of 10,006 events"]


@pytest.mark.parametrize("url", ["collector:4318", "grpc://collector", "http://", "http://a:b"])
def test_a_bad_url_is_refused(make_gate, url):
    gate = make_gate(None, f"--otlp={url}").spawn()
    assert gate.process.wait(DEADLINE) == 2 and "--otlp takes" in gate.stderr


def test_nothing_is_imported_without_the_option():
    script = "import sys, gatekeeper.server.worker; sys.exit('opentelemetry.sdk' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
