"""The rules alone: plain sockets stand in for the gate, and every block is checked outside."""

import ctypes
import select
import socket
from contextlib import contextmanager, suppress

import pytest

from gatekeeper.sandbox import firewall
from tests.support.waiting import DEADLINE, wait_for
from tests.verify.lab import (
    BOX,
    BOX_USER,
    GATE_USER,
    GATEKEEPER,
    LISTENERS,
    OUTSIDE,
    OUTSIDE6,
    ROUTER,
)

TCP, UDP = socket.SOCK_STREAM, socket.SOCK_DGRAM
ANY = ("::", 3129), ("::", 5353)


@pytest.fixture
def sock(lab):
    """Makes a socket in a node, owned by `user`, and bound if given a port."""

    def make(node, kind, host, port=None, user=0):
        def inside():
            with _files_owned_by(user):
                return socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, kind)

        made = lab.enter_context(node.call(inside))
        made.settimeout(DEADLINE)
        if port is not None:
            made.bind((host, port))
            if kind == TCP:
                made.listen()
        return made

    return make


@contextmanager
def _files_owned_by(user):
    # A socket's owner is its creator's file-system id, which is per thread.
    setfsuid = ctypes.CDLL(None).setfsuid
    setfsuid(user)
    yield
    setfsuid(0)


@pytest.fixture(params=["sidecar", "gateway"])
def node(request, lab):
    return lab.box if request.param == "sidecar" else lab.router


def load(lab, node, listeners=ANY, **options):
    if node is lab.box:
        node.nft(firewall.sidecar(*listeners, GATE_USER, **options))
    else:
        node.nft(firewall.gateway(*listeners, ["inner"], **options))


def silent(receiver):
    return not select.select([receiver], [], [], 0)[0]


def accepted(lab, server):
    connection = lab.enter_context(server.accept()[0])
    connection.settimeout(DEADLINE)
    return connection


@pytest.mark.parametrize("host", [OUTSIDE, OUTSIDE6])
def test_tcp_goes_to_the_gate_and_only_the_gate_gets_out(lab, node, sock, host):
    load(lab, node)
    gate, far = sock(node, TCP, "::", 3129), sock(lab.outside, TCP, host, 9000)
    client = sock(lab.box, TCP, host)
    client.connect((host, 9000))
    client.sendall(b"captured")
    assert accepted(lab, gate).recv(99) == b"captured"
    assert silent(far)
    sock(node, TCP, host, user=GATE_USER).connect((host, 9000))
    assert accepted(lab, far)
    assert node.counters()["captured_tcp"] == 1


@pytest.mark.parametrize("host", [OUTSIDE, OUTSIDE6])
def test_with_no_gate_tcp_is_refused_at_once(lab, node, sock, host):
    load(lab, node)
    far = sock(lab.outside, TCP, host, 9000)
    with pytest.raises(ConnectionRefusedError):
        sock(lab.box, TCP, host).connect((host, 9000))
    assert silent(far)


@pytest.mark.parametrize("host", [OUTSIDE, OUTSIDE6])
def test_udp_is_rejected_and_counted(lab, node, sock, host):
    far, client = sock(lab.outside, UDP, host, 443), sock(lab.box, UDP, host)
    client.connect((host, 443))
    client.send(b"before")
    assert far.recv(99) == b"before"
    load(lab, node)
    with pytest.raises(OSError) as refusal:
        client.send(b"after")
        client.recv(99)
    assert not isinstance(refusal.value, TimeoutError)
    assert silent(far)
    assert node.counters()["rejected_udp"] == 1


def test_icmp_is_rejected_and_counted(lab, node):
    def raw(where):
        made = where.call(socket.socket, socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP)
        made.settimeout(DEADLINE)
        return lab.enter_context(made)

    far, client, ping = raw(lab.outside), raw(lab.box), b"\x08\x00\xf7\xff\0\0\0\0"
    client.sendto(ping, (OUTSIDE, 0))
    assert far.recv(99).endswith(ping)
    load(lab, node)
    with suppress(PermissionError):
        client.sendto(ping, (OUTSIDE, 0))
    wait_for(lambda: node.counters()["rejected_icmp"] == 1)
    assert silent(far)


def test_ipv6_is_rejected_when_the_gate_does_not_listen_on_it(lab, node, sock):
    load(lab, node, (("0.0.0.0", 3129), ("0.0.0.0", 5353)))
    far = sock(lab.outside, TCP, OUTSIDE6, 9000)
    with pytest.raises(ConnectionRefusedError):
        sock(lab.box, TCP, OUTSIDE6).connect((OUTSIDE6, 9000))
    assert silent(far)
    assert node.counters()["rejected_tcp"] == 1


@pytest.mark.parametrize("tracked", [False, True])
@pytest.mark.parametrize("first_word", ["inside", "outside"])
def test_a_connection_from_before_the_rules_is_cut(lab, node, sock, tracked, first_word):
    if tracked:
        node.nft(
            "table inet other { chain c { type filter hook output priority 9; ct state new; }; }"
        )
    far, client = sock(lab.outside, TCP, OUTSIDE, 9000), sock(lab.box, TCP, OUTSIDE)
    client.connect((OUTSIDE, 9000))
    server = accepted(lab, far)
    client.sendall(b"before")
    assert server.recv(99) == b"before"
    load(lab, node)
    if first_word == "outside":  # so that conntrack takes the sandbox's packets for replies
        server.sendall(b"hello")
    with suppress(ConnectionError):
        client.sendall(b"after")
    wait_for(lambda: node.counters()["rejected_tcp"] + node.counters()["captured_tcp"])
    assert silent(server)


def test_only_an_inbound_port_answers_callers(lab, node, sock):
    load(lab, node, inbound=[8080])
    published, hidden = sock(lab.box, TCP, BOX, 8080), sock(lab.box, TCP, BOX, 8081)
    caller = sock(lab.outside, TCP, BOX)
    caller.connect((BOX, 8080))
    accepted(lab, published).sendall(b"answer")
    assert caller.recv(99) == b"answer"

    other = sock(lab.outside, TCP, BOX)
    other.setblocking(False)
    other.connect_ex((BOX, 8081))
    wait_for(lambda: node.counters()["rejected_tcp"])
    assert silent(hidden)
    with pytest.raises(OSError, match="not connected"):
        other.getpeername()


def test_an_inbound_port_is_no_way_to_dial_out(lab, node, sock):
    load(lab, node, inbound=[8080])
    far, client = sock(lab.outside, TCP, OUTSIDE, 9000), sock(lab.box, TCP, BOX)
    client.bind((BOX, 8080))
    with pytest.raises(ConnectionRefusedError):
        client.connect((OUTSIDE, 9000))
    assert silent(far)


def test_a_sidecar_keeps_its_own_loopback_and_address(lab, sock):
    load(lab, lab.box)
    for host in "127.0.0.1", "::1", BOX:
        server, client = sock(lab.box, TCP, host, 8000), sock(lab.box, TCP, host)
        client.connect((host, 8000))
        client.sendall(b"local")
        assert accepted(lab, server).recv(99) == b"local"


@pytest.mark.parametrize("listener", ["::", "127.0.0.1"])
@pytest.mark.parametrize("resolver", ["127.0.0.11", "127.0.0.53", OUTSIDE])
def test_a_sidecar_takes_dns_from_any_resolver_and_answers_as_it(lab, sock, listener, resolver):
    load(lab, lab.box, ((listener, 3129), (listener, 5353)))
    gate = sock(lab.box, UDP, listener, 5353)
    bypass = sock(lab.outside if resolver == OUTSIDE else lab.box, UDP, resolver, 53)
    client = sock(lab.box, UDP, resolver)
    client.connect((resolver, 53))
    client.send(b"query")
    data, peer = gate.recvfrom(99)
    assert (data, peer[0].removeprefix("::ffff:")) == (b"query", "127.0.0.1")
    gate.sendto(b"answer", peer)
    assert client.recv(99) == b"answer"
    assert silent(bypass)


def test_a_container_resolver_is_the_gates_alone_even_at_its_hidden_port(lab, sock):
    lab.box.nft("""table ip engine { chain c {
        type nat hook output priority -100
        ip daddr 127.0.0.11 udp dport 53 dnat to 127.0.0.11:40053
    }; }""")
    load(lab, lab.box)
    resolver, gate = sock(lab.box, UDP, "127.0.0.11", 40053), sock(lab.box, UDP, "::", 5353)
    client = sock(lab.box, UDP, BOX)
    client.sendto(b"captured", ("127.0.0.11", 53))
    assert gate.recv(99) == b"captured"
    with pytest.raises(PermissionError):
        client.sendto(b"hidden", ("127.0.0.11", 40053))
    asker = sock(lab.box, UDP, BOX, user=GATE_USER)
    asker.sendto(b"the gate's", ("127.0.0.11", 53))
    data, peer = resolver.recvfrom(99)
    resolver.sendto(b"answer", peer)
    assert (data, asker.recv(99)) == (b"the gate's", b"answer")


def test_the_sandbox_cannot_ride_on_a_flow_that_the_gate_has_left(lab, sock):
    load(lab, lab.box)
    far = sock(lab.outside, UDP, OUTSIDE, 53)
    with sock(lab.box, UDP, BOX, 4000, user=GATE_USER) as gate:
        gate.sendto(b"the gate's", (OUTSIDE, 53))
    assert far.recv(99) == b"the gate's"
    with pytest.raises(PermissionError):
        sock(lab.box, UDP, BOX, 4000).sendto(b"smuggled", (OUTSIDE, 53))
    assert silent(far)


def test_what_the_gate_wrote_before_closing_still_arrives(lab, sock):
    load(lab, lab.box)
    far = sock(lab.outside, TCP, OUTSIDE, 9000)
    gate = sock(lab.box, TCP, OUTSIDE, user=GATE_USER)
    gate.connect((OUTSIDE, 9000))
    gate.setblocking(False)
    sent = 0
    with suppress(BlockingIOError):
        for _ in range(1000):
            sent += gate.send(bytes(65536))
    gate.close()
    with accepted(lab, far).makefile("rb") as stream:
        assert len(stream.read()) == sent


def test_a_sidecar_with_no_exempt_user_captures_everyone(lab, sock):
    lab.box.nft(firewall.sidecar(*ANY, None))
    gate, far = sock(lab.box, TCP, "::", 3129), sock(lab.outside, TCP, OUTSIDE, 9000)
    for user in 0, GATE_USER:
        sock(lab.box, TCP, OUTSIDE, user=user).connect((OUTSIDE, 9000))
        assert accepted(lab, gate)
    assert silent(far)


def test_a_sidecar_forwards_nothing(lab, sock):
    far, client = sock(lab.outside, UDP, OUTSIDE, 9000), sock(lab.box, UDP, OUTSIDE)
    client.sendto(b"before", (OUTSIDE, 9000))
    assert far.recv(99) == b"before"
    lab.router.nft(firewall.sidecar(*ANY, GATE_USER))
    client.sendto(b"after", (OUTSIDE, 9000))
    wait_for(lambda: lab.router.counters()["rejected_udp"])
    assert silent(far)


def test_a_gateway_offers_its_proxy_port_and_no_other_service(lab, sock):
    load(lab, lab.router, proxy=(ROUTER, 3128))
    proxy, service = sock(lab.router, TCP, ROUTER, 3128), sock(lab.router, TCP, ROUTER, 22)
    sock(lab.box, TCP, ROUTER).connect((ROUTER, 3128))
    assert accepted(lab, proxy)
    with pytest.raises(ConnectionRefusedError):
        sock(lab.box, TCP, ROUTER).connect((ROUTER, 22))
    sock(lab.outside, TCP, ROUTER).connect((ROUTER, 22))
    assert service.accept()[1][0] == OUTSIDE


def test_a_gateway_drops_a_forged_source(lab, sock):
    load(lab, lab.router)
    lab.box.ip("addr add 192.0.2.77/32 dev lo")
    gate = sock(lab.router, UDP, "0.0.0.0", 5353)
    sock(lab.box, UDP, "192.0.2.77", 0).sendto(b"forged", (OUTSIDE, 53))
    sock(lab.box, UDP, BOX, 0).sendto(b"honest", (OUTSIDE, 53))
    assert gate.recv(99) == b"honest"
    assert lab.router.counters()["spoofed"] == 1


def test_applying_twice_gives_the_same_rules_and_keeps_other_tables(lab, node):
    node.nft("table inet other {}")
    listings = []
    for _ in range(2):
        lab.firewall(node)
        listings.append(node.run("nft", "--stateless", "list", "ruleset").stdout)
    assert listings[0] == listings[1]
    assert "table inet other" in listings[0]
    assert "table inet gatekeeper" in listings[0]


def test_a_sidecars_rules_are_not_loaded_on_a_whole_machine_by_mistake(lab):
    # The box only looks like the machine's own namespace, and only to this one command.
    disguise = "cd /proc/sys/net; mount -t tmpfs none core; touch core/netdev_max_backlog"
    command = "unshare", "--mount", "sh", "-ec", f'{disguise}; exec "$@"', "sh", *GATEKEEPER
    command += "firewall", "sidecar", "--user", GATE_USER, *LISTENERS, "--apply"
    done = lab.box.run(*command, check=False)
    assert done.returncode == 2 and "the machine's own network namespace" in done.stderr
    assert lab.box.run("nft", "list", "ruleset").stdout == ""
    lab.box.run(*command, "--whole-machine")
    assert "captured_tcp" in lab.box.counters()


def test_printing_changes_nothing_and_gives_rules_that_load(lab):
    printed = lab.box.run(*GATEKEEPER, "firewall", "sidecar", "--user", GATE_USER, *LISTENERS)
    assert lab.box.run("nft", "list", "ruleset").stdout == ""
    lab.box.nft(printed.stdout)
    assert "captured_tcp" in lab.box.counters()


@pytest.mark.parametrize(
    ("flags", "user", "message"),
    [
        (["gateway", "--interface", "iner"], None, "no interface iner; there are: lo, inner"),
        (["gateway", "--interface", "outer"], None, "outer is a port of br0"),
        (["gateway", "--interface", "out*"], None, "outer is a port of br0"),
        (["gateway", "--interface", 'x" accept'], None, "not an interface's name"),
        (["gateway"], None, "with --interface"),
        (["gateway", "--interface", "inner", "--dns", "127.0.0.1:53"], None, "cannot reach"),
        (["sidecar"], None, "takes --user"),
        (["sidecar", "--user", "root"], None, "an id of its own"),
        (["sidecar", "--user", "no-such-user"], None, "there is no user"),
        (["sidecar", "--user", "7", "--dns", "[::]:0"], None, "port"),
        (["sidecar", "--user", "7", "--dns", "gate.test:53"], None, "takes ADDRESS:PORT"),
        (["sidecar", "--user", "7"], BOX_USER, "CAP_NET_ADMIN"),
    ],
)
def test_bad_input_is_explained_and_loads_nothing(lab, flags, user, message):
    lab.router.ip("link add name br0 type bridge", "link set outer master br0")
    listeners = LISTENERS[:2] if "--dns" in flags else LISTENERS
    command = *GATEKEEPER, "firewall", *listeners, *flags, "--apply"
    done = lab.router.run(*command, user=user, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert lab.router.run("nft", "list", "ruleset").stdout == ""
