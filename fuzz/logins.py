"""What a client says before the gate logs in for it: an SSH command, or PostgreSQL's startup."""

import shlex
from contextlib import suppress

from fuzz.pieces import Target
from gatekeeper.exchange.protocols import postgres, ssh
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.policy import Request, loads
from gatekeeper.policy.logins import LOGIN, login_path
from gatekeeper.policy.paths import readings

POLICY = loads("allow: [{host: 'postgres://a.test', users: [a], databases: [b]}]", "fuzz")


def ssh_commands(data):
    with suppress(Refusal):
        command = ssh.parse_command(data.decode(errors="replace"), "git")
        # A shell finds the judged repository and nothing else, even if it drops the quotes.
        program, repository = shlex.split(str(command).replace("'", ""))
        assert command.path == f"/{repository.removeprefix('/')}/{program}"
        assert not repository.startswith("-") and not {*repository} & {*"$`;|&*?<>(){}\\"}
        assert len(readings(command.path)) == 1


def postgres_openings(data):
    postgres.error_code(data)
    try:
        opening = postgres.parse_opening(data)
    except Refusal as refusal:
        assert postgres.error_response(refusal).endswith(b"\0\0")
        return
    if not isinstance(opening, postgres.Startup):
        return
    assert postgres.parse_opening(opening.encode()[4:])[:3] == opening[:3]
    # A server lets the last of two settings win, and cuts names short.
    words = opening.encode()[8:-2].split(b"\0")
    read = {name.lower(): value[:63] for name, value in zip(words[::2], words[1::2], strict=True)}
    assert (read[b"user"], read[b"database"]) == (opening.user.encode(), opening.database.encode())
    assert b"replication" not in read
    login = Request("postgres", "a.test", 5432, LOGIN, login_path(opening.database, opening.user))
    assert POLICY.decide(login).allowed == (opening[:2] == ("a", "b"))


TARGETS = {
    "ssh-commands": Target(
        ssh_commands,
        [b"git-upload-pack '/acme/app.git'", b"git receive-pack '~a/.b/c-d/'", b"sh -c id"],
    ),
    "postgres-openings": Target(
        postgres_openings,
        [
            b"\0\3\0\0user\0a\0database\0b\0options\0-c a=b\0\0",
            b"\0\3\0\2user\0a/../a\0_pq_.a\0\0replication\0off\0Database\0%62\0\0",
            b"\x04\xd2\x16\x2e12345678",
            b"\x04\xd2\x16\x2f",
        ],
    ),
}
