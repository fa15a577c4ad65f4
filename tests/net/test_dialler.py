"""The address guard, with a fake resolver and a fake dialler. No socket is opened."""

import asyncio

import pytest

from gatekeeper.net import dialler
from gatekeeper.net.dialler import DialError, Dialler
from gatekeeper.policy import loads

PUBLIC, OTHER_PUBLIC, PUBLIC_SIX = "93.184.215.14", "93.184.215.15", "2606:2800:21f:cb07::1"


class Network:
    """Answers each look-up with the next list, and records every dial."""

    def __init__(self, *answers, dead=(), silent=()):
        self.answers, self.dead, self.silent = list(answers), dead, silent
        self.asked, self.dialled = [], []

    async def addresses(self, name):
        self.asked.append(name)
        return tuple(self.answers.pop(0))

    async def connect(self, address, port):
        self.dialled.append(address)
        if address in self.dead:
            raise ConnectionRefusedError(111, "refused")
        if address in self.silent:
            await asyncio.Event().wait()
        return object()

    def dial(self, policy, host="api.test", port=443, listeners=()):
        """The address reached, or the reason for refusing."""
        site = loads(f"version: 1\n{policy}").site("https", host, port)
        way = Dialler(self, listeners, connect=self.connect)
        try:
            return asyncio.run(way.dial(site, site.decision))[1]
        except DialError as error:
            return error.reason


@pytest.mark.parametrize(
    "address",
    "127.0.0.1 10.1.2.3 172.16.0.9 192.168.1.1 169.254.1.1 100.64.0.1 198.18.0.1 ::1 fd00::1 "
    "fe80::1 ::ffff:10.1.2.3 64:ff9b::a01:203 2002:a01:203::1".split(),
)
def test_an_allowed_name_does_not_reach_a_private_address(address):
    network = Network([address], [PUBLIC])
    assert network.dial("allow: [api.test]") == "private_address"
    assert network.dialled == []
    assert network.dial("allow: [api.test]") == PUBLIC


@pytest.mark.parametrize(
    "address",
    "169.254.169.254 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe fd00:ec2::254 100.100.100.200 "
    "0.0.0.0".split(),
)
def test_nothing_grants_a_metadata_address(address):
    policy = 'allow: [{host: api.test, private: [0.0.0.0/0, "::/0"]}]'
    network = Network([address], ["10.1.2.3"])
    assert network.dial(policy) == "forbidden_address"
    assert network.dialled == []
    assert network.dial(policy) == "10.1.2.3"


def test_a_grant_covers_its_own_name_and_range_alone():
    policy = "allow: [{host: mirror.test, private: [10.20.0.0/16]}, api.test]"
    network = Network(["10.20.0.5"], ["10.21.0.5"], ["10.20.0.5"])
    assert network.dial(policy, "api.test") == "private_address"
    assert network.dial(policy, "mirror.test") == "private_address"
    assert network.dial(policy, "mirror.test") == "10.20.0.5"
    assert network.dialled == ["10.20.0.5"]


def test_of_a_mixed_set_only_what_passed_is_dialled_even_when_that_fails():
    network = Network(["10.1.2.3", PUBLIC, "127.0.0.1"], dead=[PUBLIC])
    assert network.dial("allow: [api.test]") == "connect_failed"
    assert network.dialled == [PUBLIC]


def test_a_name_is_resolved_once_so_a_second_answer_cannot_count():
    network = Network([PUBLIC], ["127.0.0.1"])
    assert network.dial("allow: [api.test]") == PUBLIC
    assert (network.asked, network.dialled) == (["api.test"], [PUBLIC])


def test_a_denied_range_applies_to_what_a_name_resolves_to():
    policy = f"allow: [api.test]\ndeny: [{PUBLIC}/32]"
    network = Network([PUBLIC], [OTHER_PUBLIC])
    assert network.dial(policy) == "denied_address"
    assert network.dial(policy) == OTHER_PUBLIC
    assert network.dialled == [OTHER_PUBLIC]


@pytest.mark.parametrize(
    ("bound", "address"),
    [
        *(("127.0.0.1", "127.0.0.1"), ("0.0.0.0", "127.0.0.9"), ("::", "::1"), ("::", "10.0.0.7")),
        *(("127.0.0.1", "::ffff:127.0.0.1"), ("0.0.0.0", "::ffff:10.0.0.7")),
    ],
)
def test_nothing_grants_the_gates_own_listener(bound, address, monkeypatch):
    monkeypatch.setattr(dialler, "is_local", lambda address: address == "10.0.0.7")
    policy = 'allow: [{host: api.test, ports: [443, 3128], private: [0.0.0.0/0, "::/0"]}]'
    network = Network([address], [address])
    assert network.dial(policy, port=3128, listeners=[(bound, 3128)]) == "forbidden_address"
    assert network.dialled == []
    assert network.dial(policy, port=443, listeners=[(bound, 3128)]) == address


def test_a_silent_address_does_not_hold_up_the_other_family():
    network = Network([PUBLIC, OTHER_PUBLIC, PUBLIC_SIX], silent=[PUBLIC])
    assert network.dial("allow: [api.test]") == PUBLIC_SIX
    assert network.dialled == [PUBLIC, PUBLIC_SIX]
