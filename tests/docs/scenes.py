"""What each page takes for granted, set up for a reader who is about to type its commands.

A scene is a generator. It yields what to put in place of the page's made-up values, and then
checks at the receiver what the commands did.
"""

import json
from contextlib import closing, contextmanager
from datetime import UTC, datetime

from tests.clients.git_server import GitServer
from tests.docs.manual import PAGES, documented
from tests.docs.reader import REAL
from tests.fleet.postgres import Postgres
from tests.support.origins import Origins
from tests.support.programs import require

SCENES = {}
# The pages that take root, and the node that they are typed on.
AS_ROOT = {"firewall": "router", "verify": "outside"}
COMMIT = "git -c user.name=test -c user.email=test@example.test commit -qm Start"


def scene(function):
    SCENES[function.__name__] = contextmanager(function)
    return function


def example(page, holding=""):
    """The page's first policy with that text in it."""
    return next(block for block in PAGES[page].blocks("yaml") if holding in block)


def arrived(reader):
    return [(request.method, request.target) for request in reader.origin.requests]


def audit_log():
    allowed = json.loads(PAGES["events"].blocks("json")[0])
    allowed["time"] = datetime.now(UTC).isoformat()
    denied = {k: v for k, v in allowed.items() if k != "secrets"}
    denied |= {"verdict": "deny", "sandbox": "job-17"}
    lookup = {"protocol": "dns", "method": "A", "host": "other.example", "port": None}
    lookup |= {"path": None, "status": None, "reason": "host_not_allowed"}
    post = {"path": "/admin", "status": 403, "reason": "path_not_allowed", "count": 212}
    return "".join(json.dumps(event) + "\n" for event in (allowed, denied | lookup, denied | post))


def serve_git(reader, pki):
    """The origin holds acme/app."""
    origins = reader.lab.enter_context(closing(Origins(pki)))
    server = reader.lab.box.call(GitServer, reader.lab.outside.home, origins, lambda _: True)
    (server.root / "acme").mkdir()
    (server.root / "r.git").rename(server.root / "acme/app.git")
    reader.origin.respond = server.respond
    return server


def save_named_policies(reader):
    setup = "{params: [repo], allow: [{host: api.github.com, paths: ['/repos/${repo}/**']}]}"
    reader.save("policies/setup.yaml", setup)
    reader.save("policies/locked.yaml", "allow: []")
    reader.save("policies/deploy.yaml", example("gateway"))


@scene
def tutorial(reader, pki):
    require("bwrap")
    reader.save("../policy.yaml", example("tutorial"))
    yield {"=...": f"={REAL}"}
    # The last request is the one that the learnt policy allows.
    sent = [(r.method, r["host"], r["authorization"]) for r in reader.origin.requests]
    assert sent == [("GET", "api.github.com", f"Bearer {REAL}"), ("GET", "example.com", None)]
    assert "POST" in (reader.home / "wider.yaml").read_text()


@scene
def run(reader, pki):
    require("bwrap")
    reader.save("../policy.yaml", example("tutorial"))
    call = 'curl -fsS -H "Authorization: Bearer $GITHUB_TOKEN" https://api.github.com/user'
    reader.stand_in("claude", call)
    reader.stand_in("gh", call)
    yield {"=...": f"={REAL}"}
    assert [r["authorization"] for r in reader.origin.requests] == [f"Bearer {REAL}"] * 2


@scene
def policy(reader, pki):
    reader.save("policy.yaml", example("policy"))
    yield {}
    assert "version: 1" in (reader.work / "gatekeeper.yaml").read_text()


@scene
def protocols(reader, pki):
    server = serve_git(reader, pki)
    reader.save("../git.yaml", example("protocols", "git: {"))
    reader.prepare(
        "gatekeeper serve --policy ../git.yaml &",
        'eval "$(gatekeeper env --policy ../git.yaml)"',
        f"git clone -q https://github.com/acme/app.git . && {COMMIT} --allow-empty",
        "git push origin main:agent/fix",
    )
    yield {}
    ahead = server.git("-C", "acme/app.git", "rev-list", "--count", "main..agent/fix")
    assert int(ahead) == 1


@scene
def review(reader, pki):
    reader.save("base.yaml", "allow: [api.github.com]")
    reader.save("policy.yaml", example("policy"))
    reader.prepare(f"git init -qb main && git add policy.yaml && {COMMIT}")
    reader.save("policy.yaml", example("policy").replace("GET, HEAD", "GET, HEAD, POST"))
    yield {}
    assert "base.yaml" in (reader.work / "proposal.yaml").read_text()


@scene
def translate(reader, pki):
    [cat] = [command for command in PAGES["translate"].commands if command.text.startswith("cat ")]
    reader.save(cat.text.split()[1], "\n".join(cat.shown))
    yield {}
    assert "docs.python.org" in (reader.work / "gatekeeper.yaml").read_text()


@scene
def serve(reader, pki):
    serve_git(reader, pki)
    reader.save("policy.yaml", "allow: [github.com]")
    yield {}
    assert (reader.work / "app/README").exists()
    assert "SSL_CERT_FILE=/gate/bundle.pem" in (reader.work / "sandbox.env").read_text()
    for name, _ in PAGES["clients"].table("File", "Content"):
        assert all((reader.work / "gate" / file).exists() for file in name[1:-1].split("`, `"))


@scene
def firewall(reader, pki):
    reader.save("policy.yaml", example("tutorial"))
    reader.prepare("ip link add br-sandbox type bridge")
    yield {}
    assert not reader.resolver.names


@scene
def verify(reader, pki):
    reader.save("policy.yaml", example("tutorial"))
    yield {}


@scene
def gateway(reader, pki):
    save_named_policies(reader)
    reader.stand_in("mint-key", "echo minted-for-one-task")
    with closing(reader.lab.box.call(Postgres)) as postgres:
        store = documented("export GATEKEEPER_STORE=").partition("=")[2]
        yield {store: postgres.url("postgres")}
    assert arrived(reader) == [("GET", "/repos/acme/app")]


@scene
def api(reader, pki):
    save_named_policies(reader)
    reader.prepare(
        documented("export GATEKEEPER_CONTROL=127.0.0.1:3129 GATEKEEPER_CONTROL_TOKEN=$("),
        documented("gatekeeper serve --policies ./policies &"),
    )
    yield {}
    reader.prepare("gatekeeper sandbox show job-20")


@scene
def audit(reader, pki):
    reader.save("policy.yaml", example("tutorial"))
    reader.save("audit.jsonl", audit_log())
    reader.save("replica-1/audit.jsonl", audit_log())
    run = "gatekeeper run --allow api.example --state-dir ~/state --audit-log ~/job.jsonl"
    _, output = reader.type(f"{run} -- curl http://other.example/")
    assert "host_not_allowed" in output
    yield {}
    assert "other.example" in (reader.work / "report.html").read_text()


@scene
def addons(reader, pki):
    reader.save("policy.yaml", example("tutorial"))
    reader.save("mine.py", PAGES["addons"].blocks("python")[0])
    yield {}


@scene
def testing(reader, pki):
    reader.take_checkout()
    yield {}
