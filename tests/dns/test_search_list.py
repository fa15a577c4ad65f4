import pytest
from dns.rcode import NOERROR, NXDOMAIN

from gatekeeper.dns.search_list import intended_tcp_name
from gatekeeper.policy import loads

POLICY = loads("""
version: 1
allow: ["*", tcp://db.test:1, tcp://redis:1, tcp://queue.prod.corp.test:1, db.test.named.test]
""")
SEARCH = ["dev.corp.test", "corp.test", "last.test"]


@pytest.mark.parametrize(
    ("name", "intended"),
    [
        ("db.test.corp.test", "db.test"),
        ("db.test.unknown.test", "db.test"),
        ("redis.corp.test", "redis"),
        ("redis.jobs.svc.cluster.local", "redis"),
        ("queue.prod.dev.corp.test", "queue.prod.corp.test"),
        ("queue.prod.last.test", None),
        ("queue.prod.corp.test", None),
        ("redis.example", None),
        ("db.test.uk", None),
        ("db.test.named.test", None),
        ("www.corp.test", None),
    ],
)
def test_only_a_guess_at_a_tcp_name_is_recognised(name, intended):
    assert intended_tcp_name(POLICY, name, lambda: SEARCH) == intended


def test_a_guess_under_a_wildcard_does_not_exist(server):
    assert server.ask("db.test.wild.test").rcode() == NXDOMAIN
    assert server.ask("api.test.wild.test").rcode() == NOERROR
    assert "tcp://db.test" in server.events[0].detail
