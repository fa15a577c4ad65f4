import os
import stat
from collections import Counter
from copy import copy

import pytest

from gatekeeper.audit.event import new_event_id
from gatekeeper.audit.privacy import PathFilter
from gatekeeper.audit.recorder import Recorder
from gatekeeper.audit.summaries import DESTINATIONS, REQUESTS, REQUESTS_PER_DESTINATION
from gatekeeper.limits import Limits
from tests.audit.events import event, in_loop, logged, read_back, refusal, total, until


@pytest.fixture
def log(tmp_path):
    return tmp_path / "audit.jsonl"


def record_all(log, events, **limits):
    recorder = Recorder(log, Limits(**limits))
    for each in events:
        recorder.record(each)
    recorder.close()
    return logged(log)


@in_loop
async def test_an_event_is_written_soon_to_a_private_file(log):
    recorder = Recorder(log, Limits())
    recorder.record(recorded := event())
    await until(log.read_bytes)
    assert read_back(log) == [recorded]
    assert stat.S_IMODE(log.stat().st_mode) == 0o600
    recorder.close()


@pytest.mark.parametrize("number", [1, 31, 32, 33, 1000])
@in_loop
async def test_events_keep_their_order_however_they_are_batched(log, number):
    lines = record_all(log, [event(port=port) for port in range(number)])
    assert [line["port"] for line in lines] == [*range(number)]


@in_loop
async def test_each_event_gets_an_id_unless_it_drew_one(log):
    drawn = new_event_id()
    ids = [line["id"] for line in record_all(log, [event(), event(id=drawn), refusal()])]
    assert ids[1] == drawn and len(set(ids)) == 3


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_forked_worker_draws_other_ids():
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        os.write(writing, new_event_id().encode())
        os._exit(0)
    os.close(writing)
    with open(reading) as child:
        assert child.read().split("-")[0] not in ("", new_event_id().split("-")[0])
    os.waitpid(pid, 0)


@pytest.mark.parametrize(("name", "cause"), [("no/log", "No such file"), (".", "Is a directory")])
@in_loop
async def test_a_log_that_cannot_be_opened_is_named(tmp_path, name, cause):
    with pytest.raises(OSError, match=f"cannot open the audit log {tmp_path / name}: {cause}"):
        Recorder(tmp_path / name, Limits())


@in_loop
async def test_a_restart_appends(log):
    record_all(log, [event(port=1)])
    assert [line["port"] for line in record_all(log, [event(port=2)])] == [1, 2]


@in_loop
async def test_a_line_torn_by_a_crash_spoils_no_other(log):
    record_all(log, [event(port=1), event(port=2)])
    os.truncate(log, log.stat().st_size - 20)
    recorder = Recorder(log, Limits())
    recorder.record(event(port=3))
    recorder.close()
    assert [each.port for each in read_back(log)] == [1, 3]


@in_loop
async def test_rotation_keeps_the_newest_events_in_order_within_the_limits(log):
    lines = record_all(
        log, [event(port=n) for n in range(200)], audit_file_bytes=2000, audit_files=3
    )
    lines = [line for line in lines if line["reason"] != "history_deleted"]
    assert [line["port"] for line in lines] == list(range(200 - len(lines), 200))
    files = sorted(log.parent.iterdir())
    assert [file.name for file in files] == [log.name, *(f"{log.name}.{n}" for n in (1, 2, 3))]
    assert all(1750 < file.stat().st_size <= 2000 for file in files[1:])
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}


@in_loop
async def test_a_size_limit_below_one_line_loses_nothing(log):
    assert len(record_all(log, [event()] * 5, audit_file_bytes=1)) == 5


@in_loop
async def test_a_symbolic_link_survives_rotation(log, tmp_path):
    link = tmp_path / "link"
    link.symlink_to(log)
    record_all(link, [event()] * 5, audit_file_bytes=400)
    assert link.is_symlink() and len(logged(log)) == 5


@pytest.mark.parametrize("told", [True, False])
@in_loop
async def test_a_file_that_was_moved_away_is_made_again(log, told):
    recorder = Recorder(log, Limits())
    recorder.record(event(port=1))
    await until(log.read_bytes)
    moved = log.rename(log.with_name("moved"))
    if told:
        recorder.reopen()
        await until(log.exists)
    recorder.record(event(port=2))
    recorder.close()
    assert [[line["port"] for line in logged(file)] for file in (moved, log)] == [[1], [2]]


@in_loop
async def test_an_event_after_closing_goes_to_standard_error(log, capfd):
    recorder = Recorder(log, Limits())
    recorder.close()
    recorder.record(refusal(host="late.test"))
    await until(lambda: "late.test" in capfd.readouterr().err)
    assert not recorder.healthy and logged(log) == []


@in_loop
async def test_a_flood_is_summed_by_host_and_adds_up(log):
    flood = [refusal(host=f"h{n % 2}.test", method="GET", path=f"/{n}") for n in range(1010)]
    lines = record_all(log, flood, refusals_per_second=10)
    kept = 10 + 2 * REQUESTS_PER_DESTINATION
    assert [line["path"] for line in lines[:kept]] == [f"/{n}" for n in range(kept)]
    assert [(x["host"], x["method"], x.get("path"), x["count"]) for x in lines[kept:]] == [
        ("h0.test", "GET", None, 500 - REQUESTS_PER_DESTINATION),
        ("h1.test", "GET", None, 500 - REQUESTS_PER_DESTINATION),
    ]
    assert all(each.count == 1 for each in flood)


@in_loop
async def test_a_flood_of_distinct_hosts_keeps_its_reasons(log):
    reasons = ["host_not_allowed", "denied"]
    flood = [refusal(host=f"h{n}.test", reason=reasons[n % 2]) for n in range(5000)]
    lines = record_all(log, flood, refusals_per_second=10)
    assert len(lines) == 10 + REQUESTS + DESTINATIONS + 2
    assert [line["host"] for line in lines[-2:]] == [None, None]
    for reason in reasons:
        assert total(line for line in lines if line["reason"] == reason) == 2500


@pytest.mark.parametrize(
    "other",
    [
        refusal(sandbox="quiet"),
        refusal(reason="secret_out_of_scope", flagged=True),
        refusal(reason="revoked"),
        refusal(reason="bad_request", method="POST", path="/upload", bytes_sent=9),
        event(),
        event(verdict="would_deny", reason="host_not_allowed"),
        event(verdict="error", reason="client_closed"),
    ],
    ids=lambda each: f"{each.sandbox}-{each.verdict}-{each.reason}",
)
@in_loop
async def test_a_flood_does_not_hide_other_events(log, other):
    noise = [refusal(host=f"h{n}.test") for n in range(500)]
    twins = [copy(other), copy(other)]
    record_all(log, [*noise[:250], *twins, *noise[250:]], refusals_per_second=10)
    assert [each for each in read_back(log) if each in twins] == twins


@in_loop
async def test_a_flood_of_one_request_does_not_hide_others_at_its_host(log):
    others = [("GET", "/a", ()), ("POST", "/same", ()), ("GET", "/same", ("tool:x",))]
    flood = [refusal(method="GET", path="/same") for _ in range(1200)]
    flood[600:600] = [refusal(method=m, path=path, actions=does) for m, path, does in others]
    assert total(record_all(log, flood)) == 1203
    counts = Counter()
    for each in read_back(log):
        counts[each.method, each.path, each.actions] += each.count
    assert counts == {("GET", "/same", ()): 1200, **dict.fromkeys(others, 1)}


@pytest.mark.parametrize("flagged", [False, True])
@in_loop
async def test_no_flood_hides_where_a_secret_was_tried(log, flagged):
    def attempt(n, **fields):
        return refusal(host=f"h{n % 400}.test", path=f"/{n}", flagged=flagged, **fields)

    noise = [attempt(n) for n in range(1000)]
    tries = [attempt(n, secrets=("KEY",)) for n in [*range(1000), *[300] * 1000]]
    lines = [x for x in record_all(log, noise + tries) if x.get("secrets") == ["KEY"]]
    assert {(x["host"], x["path"]) for x in lines} == {(each.host, each.path) for each in tries}
    assert (len(lines), total(lines)) == (1000, 2000)


@in_loop
async def test_an_event_whose_id_was_drawn_before_is_never_summed(log):
    named = refusal(id=new_event_id())
    record_all(log, [*(refusal() for _ in range(20)), named], refusals_per_second=5)
    assert named in read_back(log)


@in_loop
async def test_a_subscriber_gets_each_event_of_a_flood_but_no_omitted_path(log):
    recorder, seen = Recorder(log, Limits(refusals_per_second=1), PathFilter(["api.test"])), []
    recorder.subscribe(seen.append)
    for _ in range(5):
        recorder.record(refusal(path="/hook/token"))
    recorder.unsubscribe(seen.append)
    recorder.record(refusal())
    recorder.close()
    assert len({each.id for each in seen}) == 5 and {each.path for each in seen} == {None}


@in_loop
async def test_flagged_refusals_have_summaries_of_their_own(log):
    flood = [refusal(flagged=flagged) for flagged in [False, True] * 50]
    lines = record_all(log, flood, refusals_per_second=5)
    summaries = Counter((x.get("flagged", False), x["count"]) for x in lines if "count" in x)
    assert summaries == {(False, 45): 1, (True, 45): 1}


@in_loop
async def test_a_summary_comes_by_itself_and_then_lines_resume(log):
    recorder = Recorder(log, Limits(refusals_per_second=2))
    for n in range(10):
        recorder.record(refusal(sandbox=None, client=f"127.0.0.{n}"))
    await until(lambda: b'"count":8' in log.read_bytes())
    recorder.record(refusal(sandbox=None, path="/1"))
    recorder.record(refusal(sandbox=None, path="/2"))
    recorder.close()
    summary, *after = logged(log)[2:]
    assert summary["client"] == "*"
    assert [line["path"] for line in after] == ["/1", "/2"]
