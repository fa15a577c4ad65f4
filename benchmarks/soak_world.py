"""The soak's origins, and the policy and the ceiling that open them."""

import gzip
import json
from contextlib import closing
from itertools import count, repeat

from tests.logins.servers import Sshd, TlsPostgres
from tests.support.canary import SECRETS, issued
from tests.support.origins import LOOPBACK, Origins, echo
from tests.support.ports import reserved_port
from tests.support.websocket import echo_messages
from tests.support.wire import Reply, head

PAGE = b"0123456789 abcdef\n" * 60
BULK = PAGE * 500
EVENT = b"data: one more\n\n"
JSON = {"Content-Type": "application/json"}
REPOSITORY = "acme/app"

_logins = count()


def _respond(request):
    match request.target:
        case "/keyed":
            assert request["x-api-key"] == SECRETS["API_KEY"]
            return Reply(request["x-api-key"].encode())
        case "/token":
            value = issued(next(_logins))
            token = json.dumps({"access_token": f"{value}-token"}).encode()
            return Reply(token, JSON | {"Set-Cookie": f"session={value}"})
        case "/me":
            value = request["cookie"].removeprefix("session=")
            assert value.startswith(issued()[:-4])
            assert request["authorization"] == f"Bearer {value}-token"
            return Reply(PAGE)
        case "/last":
            return Reply(PAGE, {"Connection": "close"})
        case "/bulk":
            return Reply(BULK)
        case "/zipped":
            return Reply(gzip.compress(PAGE), {"Content-Encoding": "gzip"})
        case "/events" | "/v1/messages":
            return Reply(repeat(EVENT, 20), {"Content-Type": "text/event-stream"})
        case "/unfinished":
            return head("HTTP/1.1 200 OK", {"Content-Length": len(BULK)}) + PAGE
    return Reply(request.body or PAGE)


class World:
    """Its servers end with `stack`. The gate needs `env`, and `folder` as its home."""

    def __init__(self, stack, folder, pki):
        self.pki, origins = pki, stack.enter_context(closing(Origins(pki)))
        self.api = origins.h2(_respond)
        self.model = origins.h2(_respond, name="model.test")
        self.guarded = origins.https(_respond, name="guarded.test")
        self.plain = origins.http(_respond, name="plain.test")
        self.chat = origins.https(script=echo_messages, name="chat.test")
        self.pinned = origins.https(script=echo, name="pinned.test")
        self.database = origins.tcp(name="db.test")
        self._open = (self.api, self.plain, self.chat, self.database)
        self.all = (*self._open, self.model, self.guarded, self.pinned)

        self.postgres = stack.enter_context(closing(TlsPostgres(pki.ca.issue_cert("db.test"))))
        self.env = {"DB_PASSWORD": self.postgres.password}
        (folder / ".ssh").mkdir()
        port = stack.enter_context(reserved_port())
        self.sshd = stack.enter_context(closing(Sshd(folder / ".ssh", port)))
        self.sshd.new_repository(f"{REPOSITORY}.git")
        (folder / ".ssh/known_hosts").write_text(self.sshd.known_hosts)
        self._ssh = f"ssh://git.test:{port}"
        self._postgres = f"postgres://db.test:{self.postgres.port}"

    def _rules(self):
        return [
            *(origin.rule() for origin in self._open),
            self.model.rule(llm="anthropic"),
            self.pinned.rule(tls="passthrough"),
            {"host": f"*.many.test:{self.api.port}", "private": LOOPBACK},
            {"host": self._ssh, "private": LOOPBACK, "git": {"repos": [REPOSITORY]}},
            {"host": self._postgres, "private": LOOPBACK, "users": ["gate"], "databases": ["app"]},
            "docs.test",
        ]

    def policy(self, edition):
        bound = [origin.authority for origin in (self.api, self.chat, self.model)]
        return {
            "params": ["team"],
            "allow": [*self._rules(), "${team}.team.test", f"edition-{edition}.test"],
            "ask": [self.guarded.rule()],
            "deny": [{"host": self.api.authority, "paths": ["/private/**"]}],
            "secrets": {
                "API_KEY": self.api.secret(hosts=bound),
                "GIT_KEY": {"from": f"file:{self.sshd.key}", "hosts": [self._ssh]},
                "PGPASSWORD": {"from": "env:DB_PASSWORD", "hosts": [self._postgres]},
            },
        }

    def ceiling(self):
        return {
            "allow": [*self._rules(), self.guarded.rule()],
            "deny": [{"host": self.api.authority, "paths": ["/above/**"]}],
        }
