"""What the soak's sandboxes do. Each act checks its answers, and names the events that it earns."""

import asyncio
import gzip
import json
from contextlib import suppress
from itertools import takewhile

import asyncssh
import dns.message
import dns.query
import dns.rcode

from benchmarks.soak_world import BULK, EVENT, JSON, PAGE, REPOSITORY
from gatekeeper.exchange.protocols.postgres import Startup, message
from tests.llm.prompts import anthropic_image
from tests.logins.servers import USER
from tests.support.canary import SECRETS
from tests.support.hellos import client_hello
from tests.support.resolver import fresh_name
from tests.support.waiting import DEADLINE
from tests.support.websocket import WebSocket
from tests.support.wire import head


def _postgres_messages(wire, last):
    """Reads up to a message of the kind `last`, and returns the bodies by kind."""
    found = {}
    while last not in found:
        kind = wire.read(1)
        found[kind] = wire.read(int.from_bytes(wire.read(4)) - 4)
        assert kind != b"E", found
    return found


class Acts:
    """Each public method returns the `protocol` of every audit event that it should leave.

    For a line of the control plane, it returns the `reason`.
    """

    def __init__(self, world, inside, source, grant, team):
        self._world, self._inside, self._source = world, inside, source
        self._grant, self._team = grant, team
        self._key = {"X-Api-Key": grant.env["API_KEY"]}

    def _browse(self, client):
        assert client.request("GET", "/keyed", self._key).body == b"*" * len(SECRETS["API_KEY"])
        assert client.request("POST", "/", body=iter([PAGE, PAGE])).body == PAGE * 2
        assert client.request("GET", "/private/x").reason == "denied"
        assert gzip.decompress(client.request("GET", "/zipped").body) == PAGE
        assert client.request("GET", "/bulk").body == BULK
        return ["https"] * 5

    def http1(self):
        return self._browse(self._inside.open(self._world.api))

    def http2(self):
        return self._browse(self._inside.open_h2(self._world.api, window=2**20))

    def cleartext(self):
        assert self._inside.open(self._world.plain).request().body == PAGE
        return ["http"]

    def new_name(self):
        wire = self._inside.open(self._world.api, fresh_name("many.test"))
        assert wire.request("GET", "/last").body == PAGE
        return ["https"]

    def event_stream(self):
        assert self._inside.open(self._world.api).request("GET", "/events").body == EVENT * 20
        return ["https"]

    def websocket(self):
        socket = WebSocket.open(self._inside.open(self._world.chat), headers=self._key)
        for _ in range(5):
            assert socket.send(PAGE).receive() == PAGE
        return ["https"]

    def passthrough(self):
        wire = self._inside.open(self._world.pinned, trust=self._world.pki.file)
        assert wire.send(PAGE).read(len(PAGE)) == PAGE
        return ["tls"]

    def socks_relay(self):
        wire, code = self._inside.socks("db.test", self._world.database.port)
        assert (code, wire.send(PAGE).read(len(PAGE))) == (0, PAGE)
        return ["tcp"]

    def look_ups(self):
        host, port = self._inside.listener("dns")
        for over in (dns.query.udp, dns.query.tcp):
            for name, code in (("api.test", dns.rcode.NOERROR), (fresh_name(), dns.rcode.NXDOMAIN)):
                query = dns.message.make_query(name, "A")
                assert over(query, host, DEADLINE, port, self._source).rcode() == code
        return ["dns"] * 4

    def refusals(self):
        assert self._inside.connect(f"{fresh_name()}:443")[1].reason == "host_not_allowed"
        wire = self._inside.open(self._world.api)
        assert wire.request("GET", "/", {"X-Api-Key": "other"}).reason == "foreign_credential"
        assert wire.send(b"not http\r\n\r\n").read_response().reason == "bad_request"
        return ["connect", "https", "https"]

    def abandoned_handshake(self):
        assert self._inside.tunnel(self._world.api.authority).send(client_hello("api.test")).recv()
        return ["tls"]

    def abandoned_upload(self):
        wire = self._inside.open(self._world.api)
        wire.send_request("PUT", "/", {"Content-Length": len(BULK)}).send(PAGE)
        return ["https"]

    def abandoned_download(self):
        wire = self._inside.open(self._world.api)
        assert wire.send_request("GET", "/unfinished").read_head().status == 200
        return ["https"]

    def cancelled_stream(self):
        client = self._inside.open_h2(self._world.api)
        stream = client.start("GET", "/bulk", end=True)
        assert client.read_head(stream).status == 200
        client.h2.reset_stream(stream)
        assert client.request().body == PAGE
        return ["https"] * 2

    def prompts(self):
        client = self._inside.open(self._world.model)

        def post(url):
            prompt = anthropic_image(url) | {"system": PAGE.decode() * 100}
            body = json.dumps(prompt).encode()
            return client.request("POST", "/v1/messages", JSON | self._key, body)

        assert post(f"https://docs.test/{fresh_name()}.png").body == EVENT * 20
        assert post(f"https://{fresh_name()}/a.png").reason == "action_not_allowed"
        return ["https"] * 2

    def sealed_login(self):
        client = self._inside.open(self._world.api)
        reply = client.request("POST", "/token", self._key, b"")
        token = json.loads(reply.body)["access_token"]
        login = {"Authorization": f"Bearer {token}", "Cookie": reply["set-cookie"]}
        assert client.request("GET", "/me", login).body == PAGE
        return ["https"] * 2

    def above_the_ceiling(self):
        assert b"ceiling" in self._inside.open(self._world.api).request("GET", "/above/x").body
        return ["https"]

    def _ask(self, path):
        wire = self._inside.open(self._world.guarded).send_request("GET", path)
        return wire, self._team.approver.entry(sandbox=self._grant.name, path=path)

    def approved(self):
        wire, entry = self._ask("/approved")
        self._team.approver.answer(entry, scope="path")
        assert wire.read_response().body == PAGE
        assert wire.request("GET", "/approved").body == PAGE
        return ["approval_given", "https", "https"]

    def not_approved(self):
        wire, entry = self._ask("/refused")
        self._team.approver.answer(entry, "deny", reason="Not today")
        assert wire.read_response().reason == "approval_denied"
        return ["approval_refused", "https"]

    def abandoned_question(self):
        self._ask("/abandoned")
        return ["https"]

    def suspension(self):
        client, labels = self._team.client, self._grant.labels
        events = self.outlive(lambda: client.suspend(labels=labels))
        client.resume(labels=labels)
        return [*events, "sandbox_suspended", "sandbox_resumed"]

    def postgres_session(self):
        wire = self._inside.tunnel(f"db.test:{self._world.postgres.port}")
        _postgres_messages(wire.send(Startup("gate", "app", {}, b"").encode()), b"R")
        password = self._grant.env["PGPASSWORD"].encode()
        _postgres_messages(wire.send(message(b"p", password + b"\0")), b"Z")
        row = _postgres_messages(wire.send(message(b"Q", b"SELECT user\0")), b"Z")[b"D"]
        assert row.endswith(b"gate")
        return ["postgres"]

    def ssh_fetch(self):
        async def fetch(sock):
            alone = {"config": None, "known_hosts": None, "client_keys": None, "agent_path": None}
            async with asyncssh.connect(sock=sock, username=USER, **alone) as connection:
                command = f"git-upload-pack '/{REPOSITORY}.git'"
                return await connection.run(command, input="0000", check=True, timeout=DEADLINE)

        connect = head(f"CONNECT git.test:{self._world.sshd.port} HTTP/1.1", self._inside.login)
        wire = self._inside.dial().send(connect)
        with wire.sock.makefile("rb", buffering=0) as answer:  # The gate's banner must stay unread.
            status, *_ = takewhile(bytes.strip, answer)
        assert b" 200 " in status
        assert asyncio.run(fetch(wire.sock.dup())).stdout.endswith("0000")
        return ["ssh"]

    def outlive(self, end):
        """Holds a relay and a download open, until `end` has taken the sandbox away."""
        relay, download = map(self._inside.open, (self._world.database, self._world.api))
        reply = download.send_request("GET", "/unfinished").read_head()
        end()
        with suppress(ConnectionError):
            relay.read_to_end()
        assert not download.read_body(reply).complete
        return ["tcp", "https"]


ACTS = [act for name, act in vars(Acts).items() if name[0] != "_" and act is not Acts.outlive]
