"""A person uses the console in Chromium."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from gatekeeper.client import Client, ControlError, TokenScope
from tests.agents.models import Call
from tests.agents.programs import ANTHROPIC, installed
from tests.fleet.gateway import TOKEN
from tests.support.waiting import wait_for
from tests.support.wire import Reply


@pytest.fixture
def watch(start_console, open_page):
    pages = []

    def watch(*flags, env=None, until="Watching"):
        pages.append(page := open_page(start_console(*flags, env=env).link))
        page.shows(until, "#status")
        return page

    yield watch
    assert [fault for page in pages for fault in page.faults()] == []


@pytest.fixture
def background():
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)


def test_a_person_allows_and_denies_with_the_keyboard(start_gate, origins, watch, background):
    api = origins.https()
    gate = start_gate({"ask": [api.rule()], "secrets": {"API_KEY": api.secret()}})
    page, key = watch("--state-dir", gate.state_dir), {"X-Api-Key": gate.placeholder()}
    assert "#" not in page.evaluate("location.href")

    reply = background(gate.open(api).request, "POST", "/pulls?draft=1", key, b"12345")
    for fact in (f"{api.url}/pulls?draft=1", "POST", "API_KEY", "5 B"):
        page.shows(fact, ".card")
    page.type("a")  # No card has the focus yet.
    page.type("jdUse a branch\n")
    assert reply.result().status == 403 and b"Use a branch" in reply.result().body
    assert api.requests == []

    page.shows("Nothing waits")
    reply = background(gate.open(api).request, "GET", "/issues")
    wait_for(lambda: page.text(".card [aria-disabled=false]"))
    page.type("jp")
    assert reply.result().status == 200
    assert gate.open(api).request("GET", "/issues").status == 200
    assert gate.event(path="/issues")["answered_by"].endswith(" via console")

    page.shows("/issues", "#events")
    page.type("/pulls")
    assert "/pulls" in page.text("#events") and "/issues" not in page.text("#events")

    page.click("History")
    page.shows("approval given", "#changes")
    page.click("Withdraw")
    page.shows("Withdrew")
    assert gate.open(api).request("GET", "/issues").status == 403
    assert len(api.requests) == 2


def test_a_card_that_has_just_come_or_moved_cannot_be_allowed(start_console, open_page, tmp_path):
    page = open_page(start_console("--state-dir", tmp_path).link)
    page.shows("No gate")
    calls = page.evaluate("""(async () => {
        const { setWaiting } = await import("/waiting.js");
        const entry = (id) => ({ id, host: id, protocol: "tcp", time: 0, actions: [], notes: [] });
        const settle = () => new Promise((resolve) => setTimeout(resolve, 700));
        const clickLast = () => document.querySelector(".card:last-child .primary").click();
        let count = 0;
        window.fetch = async () => (count++, new Response("{}"));
        const counts = [];
        for (const ids of [["one", "two"], ["two"]]) {
            setWaiting("1", ids.map(entry));
            clickLast();
            counts.push(count);
            await settle();
            clickLast();
            counts.push(count);
        }
        return counts;
    })()""")
    assert calls == [0, 1, 1, 2]


def test_what_a_sandbox_wrote_stays_visible_text(start_gate, origins, watch, background):
    api = origins.https()
    gate = start_gate({"ask": [api.rule(mcp={"tools": ["*"]})]})
    gate.connect("xn--pple-43d.test:443")  # This is before the page opens, so it is history.
    gate.event(host="xn--pple-43d.test")
    page = watch("--state-dir", gate.state_dir)
    page.shows("xn--pple-43d.test", "#events")
    markup = "<img src=x onerror=document.title='ran'>"
    shown = page.evaluate(f"""(async () => {{
        const {{ setWaiting }} = await import("/waiting.js");
        const {{ addMessage }} = await import("/traffic.js");
        const text = "{markup}\\u202e\\u200b\\u001b\\n\\u0430";
        const fields = "id host method path url rule sandbox reason detail".split(" ");
        const lists = "secrets actions overrides notes".split(" ");
        const entry = Object.fromEntries([
            ...fields.map((each) => [each, text]), ...lists.map((each) => [each, [text]]),
        ]);
        Object.assign(entry, {{ time: Date(), verdict: "deny", labels: {{ [text]: text }} }});
        setWaiting("1", [entry]);
        addMessage({{ gate: "1", events: [entry, {{ ...entry, protocol: "control" }}] }});
        return document.querySelector(".card h3").textContent;
    }})()""")
    assert shown.endswith(markup + r"\u{202e}\u{200b}\u{1b}\u{a}\u{430}")
    page.click("History")
    page.shows("No answer is in force")
    page.click("<img", "#refusals tr")
    page.shows(markup, "dialog")
    assert page.evaluate("document.querySelector('img')") is None
    assert not set("\u202e\u200b\x1b") & set(page.evaluate("document.body.textContent"))


def test_a_flood_is_counted_in_a_page_of_fixed_size(start_console, open_page, tmp_path):
    page = open_page(start_console("--state-dir", tmp_path).link)
    page.shows("No gate")
    kept = page.evaluate("""(async () => {
        const { addMessage, kept } = await import("/traffic.js");
        const event = () => ({ time: Date(), verdict: "allow", reason: "allowed", host: "a.test" });
        for (let tick = 0; tick < 100; tick++) {
            const sums = [{ ...event(), count: 400 }];
            addMessage({ gate: "1", events: Array.from({ length: 100 }, event), sums });
        }
        return kept.traffic.length;
    })()""")
    page.shows("50,000", "#total-allow")
    assert kept <= 4000 and page.evaluate("document.querySelectorAll('#events tr').length") <= 61


@pytest.mark.slow
def test_an_operator_manages_a_gateway(make_gateway, origins, watch, background):
    api, gateway = origins.https(), make_gateway("--workers=2")
    gateway.write_named("ci", ask=[api.rule()], secrets={"API_KEY": api.secret()})
    gateway.start()
    grant = gateway.create("ci", "job-red", labels={"team": "red"}, quota={"connections": 7})
    page = watch("--control", gateway.control, env={"GATEKEEPER_CONTROL_TOKEN": TOKEN})

    wire = gateway.inside(grant).open(api)
    reply = background(wire.request, "GET", "/")
    page.click("Allow once")
    assert reply.result().status == 200

    page.click("Tokens")
    page.shows("There are no scoped tokens")
    page.click("Name", "#new-token label")
    page.type("red")
    page.click("Policies", "#new-token label")
    page.type("ci")
    page.click("Labels", "#new-token label")
    page.type("team=red\n")
    client = Client(gateway.control, wait_for(lambda: page.text("dialog code")))
    assert [each.name for each in client.sandboxes()] == ["job-red"]
    page.click("Close")
    page.click("Revoke", "#token-list button")
    page.click("Revoke", "dialog button")
    page.shows("There are no scoped tokens")
    with pytest.raises(ControlError):
        client.sandboxes()

    page.click("Sandboxes")
    for fact in ("job-red", "team=red", "API_KEY", "7 connections"):
        page.shows(fact, "#sandboxes")
    page.click("Revoke", "#sandboxes button")
    page.click("Revoke", "dialog button")
    page.shows("No sandbox is running")
    assert gateway.client.sandboxes() == []
    page.click("History")
    page.shows("sandbox revoked", "#changes")


@pytest.mark.slow
def test_claude_code_is_refused_a_host_and_carries_on_once_it_is_allowed(
    internet, models, origins, tmp_path, watch, background
):
    internet.hosts["docs.example"] = docs = origins.https(lambda _: Reply(b"the-manual-4711"))
    internet.flags += ("--ask",)
    fetch = "curl -sS https://docs.example/manual"
    models.script = [Call("Bash", {"command": fetch})]
    models.script += [Call("Bash", {"command": f"until test -e go; do sleep .1; done; {fetch}"})]
    models.script += ["All done"]
    options = ("-p", "Read the manual", "--allowedTools", "Bash")
    done = background(internet.run, ANTHROPIC, installed("claude"), *options)
    try:
        wait_for(lambda: models.saw("approval_needed"), timeout=120)
        assert "docs.example" not in internet.dialled
        page = watch("--state-dir", tmp_path / "state")
        page.shows("https://docs.example/manual", "#cards")
        page.click("GET docs.example", ".card h3")
        page.click("Allow host", ".card:focus button")
        page.shows("Allowed the host docs.example")
    finally:
        (internet.work / "go").touch()
    assert "All done" in done.result().stdout
    assert models.saw("the-manual-4711") and len(docs.requests) == 1


@pytest.mark.slow
def test_a_run_is_widened_watched_and_revoked(internet, origins, tmp_path, watch, background):
    internet.hosts["docs.example"] = origins.https(script=lambda wire: wire.read_to_end())
    page = watch("--state-dir", tmp_path / "state", until="No gate")
    script = "for try in $(seq 100); do curl -s https://docs.example/slow; sleep .5; done"
    done = background(internet.run, {}, "sh", "-c", script)
    page.shows("docs.example", "#events")
    page.click("Pause")
    page.click("docs.example", "#events tr")
    page.click("Allow this host")
    page.click("Add rule")
    page.shows("Added - docs.example")
    page.click("Connections")
    page.shows("docs.example/slow", "#connections")
    page.click("Sandboxes")
    page.shows("docs.example", "#sandboxes .rules")
    page.click("Revoke", "#sandboxes button")
    page.click("Revoke", "dialog button")
    page.shows("Revoked sh")
    assert done.result().returncode == 137 and "revoked" in done.result().stderr
    assert internet.events(reason="sandbox_revoked")


def test_a_page_from_another_port_gets_nothing(start_console, open_page, origins, tmp_path):
    console = start_console("--state-dir", tmp_path)
    own = open_page(console.link)
    own.shows("No gate")
    assert own.send("Storage.getCookies")["cookies"] == []
    site = origins.http(lambda _: Reply(b"A sandbox's page"))
    other = open_page(f"http://127.0.0.1:{site.port}/")
    other.shows("A sandbox's page")
    outcome = other.evaluate(f"""(async () => {{
        const headers = {{ Authorization: "Bearer {console.token}" }};
        const frame = Object.assign(document.createElement("iframe"), {{ src: "{console.link}" }});
        await new Promise((resolve) => document.body.append(frame) || (frame.onload = resolve));
        return fetch("{console.origin}/stream", {{ headers }}).then(() => "read", () => "blocked");
    }})()""")
    assert outcome == "blocked"
    wait_for(lambda: "frame-ancestors" in str(other.faults()))
    open_page(console.origin).shows("This page needs its token")


@pytest.mark.slow
def test_a_team_sees_and_answers_only_its_own(make_gateway, origins, watch, background):
    api, gateway = origins.https(), make_gateway()
    gateway.write_named("ci", ask=[api.rule()])
    gateway.start()
    scope = TokenScope(policies=["ci"], labels={"team": "red"}, approve=True)
    token = gateway.client.create_token("red", scope).token
    page = watch("--control", gateway.control, env={"GATEKEEPER_CONTROL_TOKEN": token})
    for team in "blue", "red":
        wire = gateway.inside(gateway.create("ci", f"job-{team}", labels={"team": team})).open(api)
        wire.send_request("GET", f"/{team}", {}, b"")
    page.click("Allow once")
    assert wire.read_response().status == 200
    page.shows("/red", "#traffic")
    for view in "Connections", "History", "Sandboxes":
        page.click(view)
    page.shows("job-red", "#sandboxes")
    assert "blue" not in page.text("body") and len(api.requests) == 1
