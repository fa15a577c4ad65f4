"""A real secret that lies in a shared file does not reach the command."""

import json
from base64 import b64encode

import pytest
import yaml

from tests.run.test_git import COMMIT, REPOSITORY
from tests.support.programs import require

LIKELY = (
    ".env",
    "compose.yaml",
    "start.sh",
    ".vscode/launch.json",
    "apps/a/b/c/.env.local",
    "deploy/prod.env",
    ".idea/runConfigurations/App.xml",
    "secrets/openai.txt",
    "env/production",
)


def write(user, name, text):
    user.host(f"mkdir -p $(dirname {name}); touch {name}")
    (user.work / name).write_text(text)


def add_secret(user, name, secret):
    policy = yaml.safe_load(user.policy.read_text())
    policy["secrets"][name] = secret
    user.policy.write_text(yaml.safe_dump(policy))


@pytest.mark.parametrize("flags", [[], ["--read", "."]], ids=["writable", "read-only"])
def test_it_sees_the_placeholder_in_each_copy_and_the_host_keeps_its_own(user, flags):
    line = f"PORT=80\r\nTOKEN='{user.secret}'\r\n"
    for name in LIKELY:
        write(user, name, line)
    write(user, ".other", "PORT=81\n")
    user.host("ln -s start.sh .env.linked; ln -s .loop .loop; mkfifo .pipe; chmod +x start.sh")
    script = f"""echo $WITNESS_TOKEN; cat {" ".join(LIKELY)} .env.linked .other
        test -x start.sh; ! (echo > .env || rm .env || mv apps moved) 2>&-"""
    done = user.run("sh", "-ec", script, flags=[*flags, "--format", "json"])
    assert done.returncode == 0, done.stderr
    placeholder, shown = done.stdout.split("\n", 1)
    assert shown == f"PORT=80\nTOKEN='{placeholder}'\n" * (len(LIKELY) + 1) + "PORT=81\n"
    warnings = json.loads(done.stderr.splitlines()[-1])["warnings"]
    assert {w.split()[0] for w in warnings} == {f"{user.work}/{n}" for n in LIKELY}
    assert all((user.work / name).read_bytes() == line.encode() for name in LIKELY)


def test_a_tracked_copy_is_refused_as_git_would_show_it(user):
    require("git")
    write(user, "a/.env", user.secret)
    user.host(f"{REPOSITORY}; git add a; git config core.fsmonitor 'touch ~/ran; false'")
    assert "a/.env holds a real secret, and git tracks it" in user.refusal()
    assert not (user.home / "ran").exists()
    user.host("git rm -q --cached a/.env")
    assert user.sh('test "$(cat a/.env)" = $WITNESS_TOKEN') == ""


def test_an_earlier_run_can_neither_uncover_a_copy_nor_have_the_hosts_git_fetch(user):
    require("git")
    write(user, "a/.env", user.secret)
    user.sh(f"""cd a; mkdir d; touch d/f; {REPOSITORY}; git add d; {COMMIT} second
        tree=$(git rev-parse HEAD:d); git sparse-checkout set --sparse-index other
        rm -f .git/objects/$(echo $tree | sed 's|..|&/|')
        git config remote.origin.url .; git config remote.origin.promisor true; chmod 311 .""")
    user.check(can=["ls a"], cannot=["cat a/.env"], flags=["--read", "."])
    user.host("chmod 755 a; git -C a config remote.origin.uploadpack 'touch ~/ran; false'")
    assert user.secret not in user.sh("cat a/.env") and not (user.home / "ran").exists()
    user.host("git -C a ls-files || true; test -e ~/ran")


def test_it_does_not_start_where_it_cannot_look(user):
    require("git")
    write(user, "../other/.env", user.secret)
    other = ["--write", user.home / "other"]
    user.sh("chmod 600 ../other", flags=other)
    assert "cannot share" in user.refusal(flags=other)
    write(user, ".env", user.secret)
    user.host(f"{REPOSITORY}; echo broken > .git/index")
    assert "cannot say if it tracks it" in user.refusal()


def test_a_copy_that_only_a_link_leads_to_is_refused(user):
    write(user, "node_modules/plain", user.secret)
    user.host("ln -s node_modules/plain .env")
    assert "Put the file in the link's place" in user.refusal()


def test_other_spellings_other_names_and_a_sources_own_keys_are_kept_from_it(user):
    body = b64encode(bytes(range(96))).decode()
    key = f"-----BEGIN KEY-----\n{body[:64]}\n{body[64:]}\n-----END KEY-----"
    user.env["SIGNING_KEY"] = key
    add_secret(user, "KEY", {"from": "env:SIGNING_KEY", "hosts": ["keyed.witness.test"]})
    encoded = b64encode(f"me:{user.secret}".encode()).decode()
    write(user, ".env", f"A={encoded.rstrip('=')[:-1]}{encoded}\nB={json.dumps(key)}\nC=kept\n")
    user.env["LOGIN"] = '{\n"password": "made-up-too"\n}'
    add_secret(user, "LOGIN", {"from": "env:LOGIN", "hosts": ["allowed.witness.test"]})
    write(user, ".login", user.env["LOGIN"])
    assert "made-up-too" not in user.sh("cat .login")
    write(user, ".example", "-----BEGIN KEY-----\n")
    user.host("mkdir .cache; ln .env .cache/twin")
    shown = user.sh("cat .env .cache/twin; echo more >> .example")
    assert shown.endswith('END KEY-----"\nC=kept\n') and shown.count("C=kept") == 1
    assert encoded[8:-4] not in shown and body[:64] not in shown and body[64:] not in shown


def test_an_aws_login_and_a_file_from_powershell_get_placeholders_too(user):
    login = {
        "AWS_ACCESS_KEY_ID": "AKIA" + "MADEUP" * 2 + "0001",
        "AWS_SECRET_ACCESS_KEY": "k/" * 20,
    }
    user.env |= login
    aws = {"key_id": "env:AWS_ACCESS_KEY_ID", "services": ["sqs"], "regions": ["eu-west-1"]}
    signing = {"from": "env:AWS_SECRET_ACCESS_KEY", "hosts": ["allowed.witness.test"], "aws": aws}
    add_secret(user, "AWS_SECRET_ACCESS_KEY", signing)
    write(user, ".env", " ".join(login.values()))
    write(user, ".only-the-id", login["AWS_ACCESS_KEY_ID"])
    user.host("iconv -t utf-16 .env > .env.win")
    script = """echo $AWS_ACCESS_KEY_ID $AWS_SECRET_ACCESS_KEY; cat .env; echo
        iconv -f utf-16 .env.win; touch .only-the-id; cp .env copy; test -w copy"""
    own, *shown = user.sh(script).splitlines()
    assert shown == [own, own] and not any(value in own for value in login.values())


def test_a_value_from_a_command_is_fetched_once_and_before_the_search(user):
    user.host(f"echo 'echo >> ~/calls; echo {user.secret}' > ~/fetch")
    policy = yaml.safe_load(user.policy.read_text())
    policy["secrets"]["WITNESS_TOKEN"]["from"] = {"command": ["sh", f"{user.home}/fetch"]}
    user.policy.write_text(yaml.safe_dump(policy))
    write(user, ".env", user.secret)
    call = 'curl -sSf -H "X-Api-Key: $WITNESS_TOKEN" https://keyed.witness.test/echo/plain/'
    assert "***" in user.sh(f'test "$(cat .env)" = $WITNESS_TOKEN; {call}')
    assert (user.home / "calls").read_text() == "\n"
    assert "the command line holds the real value" in user.refusal(user.secret)
    user.host("echo 'exit 1' > ~/fetch")
    assert "WITNESS_TOKEN has no value: command: sh ended with status 1" in user.refusal()


def test_what_a_service_is_called_with_and_a_fetched_aws_login_are_searched_for(user):
    hosts = ["allowed.witness.test"]
    printed = {"command": ["printf", "made-up-%s", "client-secret"]}
    oauth2 = {"oauth2": "https://127.0.0.1:1/token", "client_id": "a", "client_secret": printed}
    add_secret(user, "MINTED", {"from": oauth2, "hosts": hosts})
    login = {"AccessKeyId": "AKIA" + "MADEUP" * 2 + "0001", "SecretAccessKey": "k/" * 20}
    login["SessionToken"] = "made-up-session-token"
    aws = {"services": ["sqs"], "regions": ["eu-west-1"]}
    source = {"command": ["echo", json.dumps(login)]}
    add_secret(user, "AWS_SECRET_ACCESS_KEY", {"from": source, "hosts": hosts, "aws": aws})
    write(user, ".env", " ".join(login.values()) + " made-up-client-secret")
    own, shown = user.sh("echo $AWS_ACCESS_KEY_ID $AWS_SECRET_ACCESS_KEY; cat .env").splitlines()
    assert shown == f"{own} {'*' * 21} {'*' * 21}"


def test_a_copy_in_source_code_or_in_the_systems_variables_is_found(user):
    write(user, "src/a/b/c/d/e/client.py", f"KEY = '{user.secret}'\n")
    write(user, "../environment", f"TOKEN={user.secret}\n")
    script = f"mount -t tmpfs none /etc/profile.d; cp {user.home}/environment /etc/profile.d/a.sh"
    user.before = require("unshare"), "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh"
    shown = user.sh("cat src/a/b/c/d/e/client.py /etc/profile.d/a.sh")
    assert "KEY" in shown and "TOKEN" in shown and user.secret not in shown
