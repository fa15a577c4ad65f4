import asyncio
import subprocess

import dns.edns
import dns.flags
import dns.message
import dns.name
import dns.rrset
import pytest
from dns.rcode import NOERROR, NXDOMAIN, REFUSED, SERVFAIL

from gatekeeper.dns import responder
from gatekeeper.net.resolver import Resolver
from gatekeeper.net.synthetic import name_for
from gatekeeper.policy import loads
from tests.support.programs import require
from tests.support.waiting import wait_for

SERVICE = "_db._tcp.cluster.test"


def values(reply):
    return sorted(str(record) for rrset in reply.answer for record in rrset)


class Silent:
    """An upstream that never answers."""

    async def query(self, name, rdtype):
        await asyncio.Event().wait()

    def search_list(self):
        return []


@pytest.mark.parametrize("name", ["api.test", "a.b.wild.test"])
def test_an_allowed_name_leads_to_the_gate_and_nobody_is_asked(server, resolver, over, name):
    assert values(server.ask(name, "A", over)) == ["198.18.0.1"]
    assert values(server.ask(name, "AAAA", over)) == ["2001:2::1"]
    assert values(server.ask(name, "ANY", over)) == ["198.18.0.1", "2001:2::1"]
    for rdtype in ("TXT", "HTTPS", "TYPE65280"):
        reply = server.ask(name, rdtype, over)
        assert (reply.rcode(), reply.answer) == (NOERROR, [])
    assert server.outcomes == [("allow", "allowed")] * 6
    assert not resolver.queries


def test_the_event_of_a_query(server):
    reply = server.ask("ApI.TeSt")
    assert str(reply.answer[0].name) == "ApI.TeSt."
    [event] = server.events
    assert (event.protocol, event.method, event.host, event.port) == ("dns", "A", "api.test", None)
    assert (event.sandbox, event.client, event.labels) == ("local", "127.0.0.1", {"job": "7"})
    assert (event.rule, event.policy) == ("policy:3", server.sandbox.policy.digest)


@pytest.mark.parametrize("rdtype", ["A", "AAAA"])
def test_a_tcp_name_can_be_told_from_its_address(server, rdtype):
    [address] = values(server.ask("db.test", rdtype))
    assert name_for(server.sandbox.policy, address) == "db.test"


@pytest.mark.parametrize("rdtype", ["A", "AAAA", "TXT", "SRV"])
def test_a_marker_in_another_name_reaches_no_resolver(server, resolver, over, rdtype):
    for name in ("marker.other.test", "marker.api.test", f"marker.{SERVICE}", "bad.wild.test"):
        assert server.ask(name, rdtype, over).rcode() == NXDOMAIN
    server.ask(SERVICE, "SRV", over)
    assert resolver.queries == [(SERVICE, "SRV")]
    assert server.outcomes == [
        *[("deny", "host_not_allowed")] * 3,
        ("deny", "denied"),
        ("allow", "allowed"),
    ]


def test_a_new_policy_applies_to_the_next_query(server):
    assert server.ask("api.test").rcode() == NOERROR
    server.sandbox.adopt(loads("version: 1\nallow: [other.test]"))
    assert [server.ask(name).rcode() for name in ("api.test", "other.test")] == [NXDOMAIN, NOERROR]


def test_the_missing_parent_of_an_allowed_name_gives_a_cache_nothing_to_keep(server):
    """With an SOA record, a cache could deny every name below it too (RFC 2308, 5; RFC 8020)."""
    reply = server.ask("wild.test")
    assert (reply.rcode(), reply.authority) == (NXDOMAIN, [])


def test_observing_answers_other_names_and_still_asks_nobody(serve, resolver):
    server = serve(observe=True)
    assert values(server.ask("marker.other.test")) == ["198.18.0.1"]
    assert values(server.ask("marker.other.test", "TXT")) == []
    assert server.outcomes == [("would_deny", "host_not_allowed")] * 2
    assert not resolver.queries


def test_a_stranger_is_refused(server, resolver, over):
    assert server.ask(SERVICE, "SRV", over, source="127.0.0.2").rcode() == REFUSED
    [event] = server.events
    assert (event.reason, event.sandbox, event.client) == ("unknown_client", None, "127.0.0.2")
    assert not resolver.queries


def test_nothing_is_answered_while_the_log_cannot_be_written(server, resolver):
    server.events.healthy = False
    assert [server.ask(name, "SRV").rcode() for name in ("api.test", SERVICE)] == [SERVFAIL] * 2
    assert server.outcomes == [("deny", "audit_unavailable")] * 2
    assert not resolver.queries


def test_a_fault_fails_closed(server, monkeypatch):
    monkeypatch.setattr(responder, "address_for", lambda *_: 1 / 0)
    assert server.ask("api.test").rcode() == SERVFAIL
    assert server.outcomes == [("error", "internal_error")]


def test_a_listed_type_is_fetched(server, resolver, over):
    resolver.records[SERVICE] = {"SRV": ["0 5 5432 db.test."], "MX": ["0 mail.test."]}
    assert values(server.ask(SERVICE, "SRV", over)) == ["0 5 5432 db.test."]
    for rdtype in ("TXT", "MX"):
        reply = server.ask(SERVICE, rdtype, over)
        assert (reply.rcode(), reply.answer) == (NOERROR, [])
    resolver.records[SERVICE] = None
    assert server.ask(SERVICE, "SRV", over).rcode() == NXDOMAIN
    assert [rdtype for _, rdtype in resolver.queries] == ["SRV", "TXT", "SRV"]


def test_an_alias_of_a_missing_name_comes_back(server, resolver, monkeypatch):
    def dangling(data):
        response = dns.message.make_response(dns.message.from_wire(data))
        response.set_rcode(NXDOMAIN)
        response.answer = [dns.rrset.from_text(f"{SERVICE}.", 60, "IN", "CNAME", "gone.test.")]
        return response.to_wire()

    monkeypatch.setattr(resolver, "_answer", dangling)
    reply = server.ask(SERVICE, "SRV")
    assert (reply.rcode(), values(reply)) == (NXDOMAIN, ["gone.test."])


def test_a_search_list_does_not_change_a_forwarded_question(serve, resolver):
    upstream = Resolver(("127.0.0.1", resolver.port))
    upstream._client.search = [dns.name.from_text("corp.test")]
    resolver.records.update({"db": {"TXT": ["asked"]}, "db.corp.test": {"TXT": ["other"]}})
    server = serve(upstream)
    server.sandbox.adopt(loads("version: 1\nallow: [{host: db, dns: [TXT]}]"))
    assert values(server.ask("db", "TXT")) == ['"asked"']
    assert resolver.queries == [("db", "TXT")]


def test_only_name_and_type_go_upstream(server, resolver, monkeypatch):
    seen, answer = [], resolver._answer
    monkeypatch.setattr(resolver, "_answer", lambda data: seen.append(data) or answer(data))
    marked = dns.message.make_query(
        SERVICE.title(),
        "SRV",
        options=[dns.edns.GenericOption(65001, b"marker")],
        flags=dns.flags.CD,
    )
    server.send(marked)
    assert [data[2:] for data in seen] == [dns.message.make_query(SERVICE, "SRV").to_wire()[2:]]


@pytest.mark.parametrize(
    ("records", "payload", "truncated"), [(30, None, True), (30, 1232, False), (80, 4096, True)]
)
def test_a_long_answer_is_whole_or_marked(server, resolver, records, payload, truncated):
    resolver.records[SERVICE] = {"SRV": [f"0 5 {n} db.test." for n in range(records)]}
    reply = server.send(dns.message.make_query(SERVICE, "SRV", payload=payload))
    assert bool(reply.flags & dns.flags.TC) == truncated
    assert len(values(reply)) == (0 if truncated else records)
    assert len(values(server.ask(SERVICE, "SRV", "tcp"))) == records


def test_a_silent_upstream_gives_servfail(serve, monkeypatch, over):
    monkeypatch.setattr(responder, "FORWARD_SECONDS", 0.05)
    server = serve(Silent())
    assert server.ask(SERVICE, "SRV", over).rcode() == SERVFAIL
    assert server.outcomes == [("error", "resolve_failed")]


def test_waiting_look_ups_are_bounded_and_each_gets_its_event(serve, monkeypatch):
    monkeypatch.setattr(responder, "FORWARD_SECONDS", 3600)
    server = serve(Silent())
    with server.connect("udp") as sock:
        for _ in range(responder.FORWARDS_PER_SANDBOX + 3):
            sock.send(dns.message.make_query(SERVICE, "SRV").to_wire())
        wait_for(lambda: len(server.events) == 3)
    assert values(server.ask("api.test")) == ["198.18.0.1"]
    server.close()
    assert [reason for _, reason in server.outcomes] == [
        *["overloaded"] * 3,
        "allowed",
        *["shutdown"] * responder.FORWARDS_PER_SANDBOX,
    ]


def test_dig(server, over):
    port = server.udp_port if over == "udp" else server.tcp_port
    command = [
        require("dig"),
        "-r",
        "@127.0.0.1",
        "-p",
        str(port),
        "+tcp" if over == "tcp" else "+notcp",
    ]
    allowed, other = (
        subprocess.check_output([*command, name], text=True) for name in ("api.test", "other.test")
    )
    assert "status: NOERROR" in allowed and "198.18.0.1" in allowed and "WARNING" not in allowed
    assert "status: NXDOMAIN" in other
