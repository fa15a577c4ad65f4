import asyncio

import dns.asyncresolver
import dns.message
import dns.resolver
import dns.rrset
import pytest

from gatekeeper.net import resolver


class Slow(resolver.Resolver):
    """Answers each type after its delay, with no socket."""

    def __init__(self, alias_ttl=60, address_ttl=60, **delays):
        super().__init__(("127.0.0.1", 9))
        self.delays, self.asked = delays, 0
        self.alias_ttl, self.address_ttl = alias_ttl, address_ttl

    async def query(self, name, rdtype):
        self.asked += 1
        await asyncio.sleep(self.delays.get(rdtype, 0))
        address = "192.0.2.1" if rdtype == "A" else "2001:db8::1"
        response = dns.message.make_response(dns.message.make_query(name, rdtype))
        response.answer = [
            dns.rrset.from_text(f"{name}.", self.alias_ttl, "IN", "CNAME", "edge.test."),
            dns.rrset.from_text("edge.test.", self.address_ttl, "IN", rdtype, address),
        ]
        asked, response = response.question[0], dns.message.from_wire(response.to_wire())
        return dns.resolver.Answer(asked.name, asked.rdtype, asked.rdclass, response)


@pytest.fixture(autouse=True)
def short_wait(monkeypatch):
    monkeypatch.setattr(resolver, "_AAAA_WAIT", 0.01)


def test_a_late_a_record_is_waited_for():
    assert asyncio.run(Slow(A=0.1).addresses("api.test")) == ("192.0.2.1", "2001:db8::1")


def test_half_an_answer_is_soon_asked_again_and_a_whole_one_is_shared():
    async def scenario():
        slow = Slow(AAAA=60)
        assert await slow.addresses("api.test") == ("192.0.2.1",)
        slow.delays, slow.asked = {}, 0
        await asyncio.sleep(1.05)
        answers = await asyncio.gather(*(slow.addresses("api.test") for _ in range(50)))
        assert {*answers, await slow.addresses("api.test")} == {("192.0.2.1", "2001:db8::1")}
        assert slow.asked == 2

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("terms", "asked"),
    [({}, 2), ({"alias_ttl": 0}, 4), ({"address_ttl": 0}, 4), ({"address_ttl": 0, "AAAA": 60}, 4)],
)
def test_an_answer_is_kept_no_longer_than_any_of_its_records(terms, asked):
    async def scenario():
        slow = Slow(**terms)
        for _ in range(2):
            assert "192.0.2.1" in await slow.addresses("api.test")
        assert slow.asked == asked

    asyncio.run(scenario())


def test_a_change_of_the_systems_name_server_is_followed(monkeypatch, tmp_path):
    async def whom(client, *_, **__):
        return client.nameservers

    monkeypatch.setattr(dns.asyncresolver.Resolver, "resolve", whom)  # so nobody is asked
    monkeypatch.setattr(resolver, "_SETTINGS", settings := tmp_path / "resolv.conf")
    systems = resolver.Resolver(None)
    for server in "192.0.2.1", "192.0.2.53":
        settings.write_text(f"nameserver {server}\n")
        assert asyncio.run(systems.query("api.test", "A")) == [server]


def test_a_look_up_ends_with_the_last_request_that_waits_for_it():
    async def scenario():
        slow = Slow(A=3600, AAAA=3600)
        for waiter in [asyncio.create_task(slow.addresses("api.test")) for _ in range(2)]:
            for _ in range(10):
                await asyncio.sleep(0)
            assert slow.asked == 2 and len(asyncio.all_tasks()) > 3
            waiter.cancel()
        for _ in range(10):
            await asyncio.sleep(0)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(scenario())
