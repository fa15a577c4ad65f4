"""Unchanged git and psql under `run`, with a key and a password that stay outside."""

import os
import shutil
from contextlib import ExitStack, closing

import pytest
import yaml

from tests.logins.servers import USER, Sshd, TlsPostgres, private_lines
from tests.run.user import UID
from tests.support.origins import LOOPBACK
from tests.support.resolver import StubResolver


@pytest.mark.slow
def test_git_and_psql_need_no_set_up_and_find_no_secret(user, pki, tmp_path):
    with ExitStack() as stack:
        box = user.lab.box
        resolver = stack.enter_context(closing(box.call(StubResolver)))
        sshd = stack.enter_context(closing(box.call(Sshd, tmp_path, 22)))
        database = stack.enter_context(closing(box.call(TlsPostgres, pki.ca.issue_cert("db.test"))))
        sshd.new_repository("acme/app.git")
        user.host(f"mkdir ~/.ssh; echo 'git.test {sshd.host_key}' > ~/.ssh/known_hosts")
        os.chown(shutil.copy(sshd.key, user.home / ".ssh/id_ed25519"), UID, UID)
        user.host("git init -qb main; git commit -qm one --allow-empty")
        user.ca.write_bytes(pki.file.read_bytes())
        user.env["PGPASSWORD"] = database.password
        git, db = "ssh://git.test", f"postgres://db.test:{database.port}"
        limits = {"repos": ["acme/app"], "push": ["refs/heads/agent/**"]}
        policy = {
            "allow": [
                {"host": git, "git": limits, "private": LOOPBACK},
                {"host": db, "users": ["gate"], "databases": ["app"], "private": LOOPBACK},
            ],
            "secrets": {
                "GIT_KEY": {"from": "file:~/.ssh/id_ed25519", "hosts": [git]},
                "PGPASSWORD": {"from": "env:PGPASSWORD", "hosts": [db]},
            },
        }
        user.policy.write_text(yaml.safe_dump(policy))
        script = f"""
            git push {USER}@git.test:acme/app.git main:refs/heads/agent/x
            git push {USER}@git.test:acme/app.git main
            psql -Atc 'SELECT 6 * 7' 'postgres://gate@db.test:{database.port}/app?sslmode=verify-full'
            psql -c 'SELECT 1' postgres://gate@db.test:{database.port}/other
            env; cat {user.home}/.ssh/* ~/.ssh/*
        """
        gate = "--policy", user.policy, "--resolver", resolver.address, "--upstream-ca", user.ca
        done = user.finish(user.command(*user.program, "run", *gate, "--", "sh", "-c", script))
        said = done.stdout + done.stderr
        assert sshd.refs("acme/app.git") == ["refs/heads/agent/x"], said
        assert done.stdout.startswith("42\n"), said
        assert "[remote rejected]" in said and "FATAL:  gatekeeper: path_not_allowed" in said
        assert not any(secret in said for secret in (database.password, *private_lines(sshd.key)))
