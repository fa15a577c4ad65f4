"""DNS messages."""

import asyncio
from ipaddress import ip_address
from types import SimpleNamespace

import dns.edns
import dns.message
import dns.rrset

from fuzz.pieces import Target, run
from gatekeeper.dns.responder import Responder
from gatekeeper.identity import LOCAL, OneSandbox, SandboxIdentity
from gatekeeper.net.shares import Scheduler
from gatekeeper.net.synthetic import NETWORKS
from gatekeeper.policy import loads

POLICY = "allow: [api.test, '*.w.test', {host: db.test, dns: [TXT]}]\ndeny: [no.w.test]"
DIRECTORY = OneSandbox(SandboxIdentity(LOCAL, loads(POLICY), b"k" * 64))
# Too long for plain UDP, and not for EDNS.
LONG = dns.rrset.from_text("db.test.", 60, "IN", "TXT", *(letter * 250 for letter in "abc"))


async def ask(data):
    events, replies, asked = [], [], []

    async def upstream(*question):
        asked.append(question)
        return SimpleNamespace(response=SimpleNamespace(rcode=lambda: 0, answer=[LONG]))

    recorder = SimpleNamespace(healthy=True, record=events.append)
    resolver = SimpleNamespace(query=upstream, search_list=list)
    responder = Responder(DIRECTORY, recorder, resolver, False)
    account = Scheduler().account("127.0.0.1")
    if task := responder.respond(data, "127.0.0.1", account, replies.append, udp=True):
        await asyncio.wait([task])
    return events, replies, asked


def messages(data):
    events, replies, asked = run(ask(data))
    assert asked in ([], [("db.test.", "TXT")])
    assert len(events) == 1 and events[0].verdict != "error"
    assert (events[0].host or "").isprintable()
    assert len(replies) == (len(data) >= 12 and data[2] < 0x80)
    for sent in replies:
        assert sent[:2] == data[:2] and sent[2] & 0xF9 == 0x80 | data[2] & 0x79
        # Read as a standard query's reply: dnspython has other rules for other opcodes.
        reply = dns.message.from_wire(sent[:2] + bytes([sent[2] & 0x87]) + sent[3:])
        assert (reply.rcode() == 0) == (events[0].verdict == "allow")
        if reply.rcode() != 0:
            assert not (reply.answer or asked) and len(sent) <= 512
            continue
        query = dns.message.from_wire(data)
        assert reply.question == query.question and reply.edns == query.edns
        assert len(sent) <= min(max(query.payload, 512), 1232)
        *front, parent, top, _ = (label.lower() for label in query.question[0].name.labels)
        assert top == b"test" and parent in ((b"w",) if front else (b"api", b"db"))
        assert front != [b"no"]
        for records in reply.answer:
            if not asked:
                address = ip_address(records[0].address)
                assert address in NETWORKS[address.version]


def query(name, kind, **options):
    return dns.message.make_query(name, kind, id=7, **options).to_wire()


OPTIONS = [dns.edns.ECSOption("192.0.2.0", 24), dns.edns.GenericOption(10, bytes(8))]
TARGETS = {
    "dns": Target(
        messages,
        [
            query("Api.test", "A"),
            query("a.w.test", "ANY", options=OPTIONS, pad=16),
            query("no.w.test", "AAAA", use_edns=1),
            query("DB.test", "TXT"),
            query("db.test", "TXT", payload=1232),
        ],
    )
}
