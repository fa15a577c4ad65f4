"""Rules and messages that the tables and the wire tests of the protocols share."""

JSON = {"Content-Type": "application/json"}
PUSH = {"Content-Type": "application/x-git-receive-pack-request"}
PUSHING = "/acme/app.git/git-receive-pack"
UNREADABLE, NOT_ALLOWED = "body_unreadable", "action_not_allowed"


def packet(line):
    return b"%04x%b" % (len(line) + 4, line)


def command(ref, tail=b"", new=b"1"):
    return packet(b"%b %b %b%b" % (b"0" * 40, new * 40, ref, tail))


GOOD = command(b"refs/heads/agent/x", b"\0report-status")
MAIN = command(b"refs/heads/main", b"\n")
CERTIFICATE = packet(b"push-cert\0report-status") + packet(b"certificate version 0.1\n")
CERTIFICATE += packet(b"\n") + command(b"refs/heads/agent/x", b"\n")
END = packet(b"push-cert-end\n") + b"0000"


def rules(rule):
    """`rule` makes an allow rule from its options."""
    return [
        rule(git={"repos": ["acme/app", "acme/*/*"], "push": "refs/heads/agent/**"}),
        rule(graphql={"mutations": ["createPullRequest"]}),
        rule(graphql={"mutations": ["addComment"], "subscriptions": ["news"]}),
        rule(mcp={"tools": ["get_*"], "methods": ["prompts/get"]}),
    ]
