import asyncio
import socket
import urllib.error
import urllib.request
from contextlib import asynccontextmanager

import pytest

from gatekeeper.audit import aggregate, status
from gatekeeper.audit.aggregate import MetricsAggregator
from gatekeeper.audit.exposition import render
from gatekeeper.audit.metrics import SECRET_NAMES, Metrics
from gatekeeper.audit.recorder import Recorder
from gatekeeper.limits import Limits
from tests.audit.events import event, in_loop, metric, refusal, until
from tests.support.waiting import DEADLINE


def text_of(metrics):
    return render([metrics.snapshot(True)]).decode()


def test_events_are_counted_without_the_sandboxs_text():
    metrics = Metrics()
    metrics.count(event(path="/p", bytes_sent=5, bytes_received=7, duration_ms=5, secrets=("K",)))
    metrics.count(event(duration_ms=2e6, scrubbed=True))
    metrics.count(refusal(protocol="dns", flagged=True, count=3))
    text = text_of(metrics)
    assert metric(text, "decisions_total", protocol="https", verdict="allow") == 2
    assert metric(text, "decisions_total", protocol="dns", reason="host_not_allowed") == 3
    assert [metric(text, "bytes_total", direction=way) for way in ("sent", "received")] == [5, 7]
    buckets = [metric(text, "duration_seconds_bucket", le=le) for le in ("0.001", "0.005", "+Inf")]
    assert buckets == [0, 1, 2]
    assert metric(text, "duration_seconds_sum") == pytest.approx(2000.005)
    assert metric(text, "secret_uses_total", secret="K", verdict="allow") == 1
    assert (metric(text, "flagged_total"), metric(text, "scrubbed_total")) == (3, 1)
    assert not any(word in text for word in ("api.test", "/p", "local"))


def test_secret_names_are_bounded():
    metrics = Metrics()
    for n in range(SECRET_NAMES + 40):
        metrics.count(event(secrets=(f"K{n}",)))
    assert metric(text_of(metrics), "secret_uses_total", secret="(other)") == 40


def test_the_gates_state_is_shown():
    metrics = Metrics()
    metrics.connections, metrics.ca_expiry = 4, 2e9
    metrics.set_policy("old")
    metrics.reloaded(True, "new")
    metrics.reloaded(False, "new")
    text = text_of(metrics)
    assert (metric(text, "connections"), metric(text, "ca_expiry_timestamp_seconds")) == (4, 2e9)
    assert [metric(text, "policy_workers", digest=d) for d in ("old", "new")] == [None, 1]
    assert [metric(text, "policy_reloads_total", result=r) for r in ("ok", "failed")] == [1, 1]
    assert metric(text, "policy_last_reload_successful") == 0


def worker(events, healthy=True):
    metrics = Metrics()
    metrics.connections = events
    for _ in range(events):
        metrics.count(event(duration_ms=1))
    return metrics.snapshot(healthy)


def totals(workers):
    text = render(workers.snapshots()).decode()
    assert metric(text, "decisions_total") == metric(text, "duration_seconds_count")
    return [metric(text, name) for name in ("decisions_total", "connections", "workers")]


def test_the_counters_of_workers_that_ended_live_on():
    workers = MetricsAggregator()
    for name, events in ("first", 1), ("first", 100), ("second", 20), ("third", 3):
        workers.update(name, worker(events))
    assert totals(workers) == [123, 123, 3]
    for name in "first", "second", "never reported":
        workers.retire(name)
    assert totals(workers) == [123, 3, 1]


def test_a_silent_workers_gauges_are_left_out(monkeypatch):
    workers = MetricsAggregator()
    workers.update("silent", worker(5))
    monkeypatch.setattr(aggregate, "SILENT_SECONDS", -1)
    assert totals(workers) == [5, 0, 0]


@asynccontextmanager
async def serving(recorder, ready=lambda: True, others=()):
    async def snapshots():
        own = recorder.snapshot()
        own.refusing = None if ready() else "shutting down"
        return [own, *others]

    sock = socket.create_server(("127.0.0.1", 0))
    address = sock.getsockname()
    server = await status.serve_status(sock, snapshots)
    try:
        yield address
    finally:
        server.close()
        recorder.close()


async def get(address, path, method="GET"):
    def fetch():
        request = urllib.request.Request(f"http://{address[0]}:{address[1]}{path}", method=method)
        try:
            reply = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request, timeout=DEADLINE
            )
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            return reply.status, reply.read().decode()

    return await asyncio.to_thread(fetch)


@in_loop
async def test_the_status_pages(tmp_path):
    recorder, ready = Recorder(tmp_path / "log", Limits()), []
    async with serving(recorder, lambda: bool(ready)) as address:
        assert await get(address, "/healthz") == (200, "ok\n")
        assert (await get(address, "/readyz"))[0] == 503
        ready.append(True)
        assert await get(address, "/readyz?verbose") == (200, "ready\n")
        recorder.record(event())
        assert metric((await get(address, "/metrics"))[1], "decisions_total") == 1
        assert await get(address, "/metrics", "HEAD") == (200, "")
        assert (await get(address, "/metrics", "POST"))[0] == 405
        assert (await get(address, "/"))[0] == 404


@in_loop
async def test_one_worker_that_cannot_log_makes_all_unready_but_not_dead(tmp_path):
    recorder = Recorder(tmp_path / "log", Limits())
    async with serving(recorder, others=[worker(0, healthy=False)]) as address:
        assert await get(address, "/readyz") == (503, "the audit log cannot be written\n")
        assert (await get(address, "/healthz"))[0] == 200


@in_loop
async def test_a_silent_worker_fails_both_pages_and_the_gauge(tmp_path, monkeypatch):
    workers = MetricsAggregator()
    workers.update("silent", worker(5))
    monkeypatch.setattr(aggregate, "SILENT_SECONDS", -1)
    async with serving(Recorder(tmp_path / "log", Limits()), others=workers.snapshots()) as address:
        for page in ("/healthz", "/readyz"):
            assert await get(address, page) == (503, "a worker does not answer\n")
        assert metric((await get(address, "/metrics"))[1], "ready") == 0


@in_loop
async def test_a_silent_supervisor_fails_the_pages(monkeypatch):
    monkeypatch.setattr(status, "SNAPSHOT_SECONDS", 0)
    sock = socket.create_server(("127.0.0.1", 0))
    async with await status.serve_status(sock, asyncio.Event().wait):
        reply = await get(sock.getsockname(), "/healthz")
    assert reply == (503, "the supervisor does not answer\n")


@pytest.mark.parametrize(
    ("sent", "code"),
    [(b"\x16\x03\x01 hello\r\n\r\n", b"400"), (b"GET /" + b"a" * status.HEAD_BYTES, b"431")],
    ids=["not http", "endless head"],
)
@in_loop
async def test_a_bad_request_is_refused(tmp_path, sent, code):
    async with serving(Recorder(tmp_path / "log", Limits())) as address:
        reader, writer = await asyncio.open_connection(*address)
        writer.write(sent)
        assert (await reader.readline()).split()[1] == code
        writer.close()


@in_loop
async def test_idle_clients_make_way_for_a_health_check(tmp_path, monkeypatch):
    monkeypatch.setattr(status, "DEADLINE_SECONDS", 3600)
    async with serving(Recorder(tmp_path / "log", Limits())) as address:
        idle = [await asyncio.open_connection(*address) for _ in range(status.CONNECTIONS + 5)]
        assert (await get(address, "/healthz"))[0] == 200
        await until(lambda: sum(reader.at_eof() for reader, _ in idle) == 6)
        for _, writer in idle:
            writer.close()


@in_loop
async def test_a_silent_client_is_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(status, "DEADLINE_SECONDS", 0.05)
    async with serving(Recorder(tmp_path / "log", Limits())) as address:
        reader, writer = await asyncio.open_connection(*address)
        assert await asyncio.wait_for(reader.read(), DEADLINE) == b""
        writer.close()
