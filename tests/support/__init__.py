"""A black-box harness: a real `gatekeeper serve` between raw clients and recording servers.

    def test_the_key_is_swapped(gate, origins):
        api = origins.https()                              # "api.test" on a free loopback port
        gate.load(allow=[api.rule()], secrets={"API_KEY": api.secret()})
        reply = gate.open(api).request("GET", "/", {"X-Api-Key": gate.placeholder()})
        assert reply.status == 200
        assert api.requests[0]["x-api-key"] == SECRETS["API_KEY"]
        assert gate.event(port=api.port)["secrets"] == ["API_KEY"]

Fixtures (tests/conftest.py):

    gate        the shared gate; `load` gives it this test's policy
    connect     gate.open and gate.open_h2 in turn
    start_gate  start_gate(policy, *flags, env=, limits=): a gate of this test's own
    make_gate   the same, not yet started
    origins     makes recording servers: .http(), .https(), .h2(), .tcp(script)
    resolver    the gates' resolver; `.names` is what it was asked during this test
    engine, pki, stub_resolver, running_gate     session-wide, for building wider fixtures

Modules:

    gate        Gate: the process, its audit events, its output, and connections through it
    origins     Origin, Origins, Pki
    resolver    StubResolver
    wire        Wire (a blocking connection, with TLS and HTTP/1), Message, Reply
    http2       Http2, for either end of a Wire
    websocket   WebSocket, likewise
    hellos      ClientHellos, split, padded or doctored
    held        Held, a long-lived connection of each kind
    parents     Parent, an HTTP or SOCKS5 proxy for the gate to go through
    checks      assert_refused, and other judgements that many tests share
    canary      SECRETS, and their spellings
    sweep       fails any test after which a secret shows where it must not
    forks       starts gatekeeper quickly, as a fork; says when to mark a test `no_fork`
    ports       reserved_port(), for a closed port or a server that cannot pick its own
    programs    require("git")
    schedule    which tests are `slow`, and which share a worker
    waiting     wait_for(condition)
"""

import pytest

pytest.register_assert_rewrite("tests.support.checks")
