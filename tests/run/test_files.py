"""What the command sees of the host's files, and what it never does."""

import json
import sys

import pytest
import yaml

from tests.run.user import PYTHON, SYSTEM_PATH, UID, Session, python, rename
from tests.support.programs import CHECKOUT
from tests.support.waiting import wait_for

KEYS = """
    mkdir -p ~/.ssh ~/.aws ~/.config/gh
    echo made-up | tee ~/.ssh/id ~/.aws/credentials ~/.config/gh/hosts.yml ~/.netrc ~/notes
"""
STATE = ".local/state/gatekeeper"


def in_home(user):
    return {"cwd": user.home, "flags": ["--write", "."]}


def secret_from(user, file):
    policy = yaml.safe_load(user.policy.read_text())
    policy["secrets"]["WITNESS_TOKEN"]["from"] = f"file:{file}"
    user.policy.write_text(yaml.safe_dump(policy))
    user.host(f"echo {user.secret} > {file}")


def test_it_has_the_working_folder_an_empty_home_and_a_read_only_system(user):
    user.host(KEYS)
    user.check(
        can=[
            f"test $(id -u) = {UID}",
            "grep -q '^CapEff:.0*$' /proc/self/status",
            "echo kept > made",
            "mkdir a b; touch a/x; " + python("import os; os.rename('a/x', 'b/x')"),
            'test "$(ls -A -I .pki ~)" = project',
            "touch ~/scratch /tmp/scratch /dev/shm/scratch",
            "grep -q ' /usr ro,' /proc/self/mountinfo",
        ],
        cannot=[
            *(f"ls {user.home}/{name}" for name in (".ssh", ".aws", "notes", STATE)),
            f"ls {user.policy}",
            "unshare --user true",
        ],
    )
    assert (user.work / "made").read_text() == "kept\n"
    assert not (user.home / "scratch").exists()


@pytest.mark.parametrize("how", ["working folder", "--read", "--write", "--home"])
def test_keys_stay_hidden_when_the_home_is_shared(user, how):
    user.host(KEYS)
    home = user.home
    secret_from(user, home / "token")
    hidden = ".ssh/id", ".aws/credentials", ".config/gh/hosts.yml", ".netrc", "token"
    user.check(
        can=[f"grep made-up {home}/notes"],
        cannot=[
            *(f"grep . {home}/{name}" for name in (*hidden, f"{STATE}/placeholder.key")),
            *(rename(home / name) for name in (".ssh", ".local", ".local/state")),
            f"echo key > {home}/.ssh/authorized_keys",
            f"echo other > {home}/token",
            f"ln {home}/token {home}/twin; grep . {home}/twin",
            f"umount {home}/.ssh",
        ],
        **(in_home(user) if how == "working folder" else {"flags": [how, home]}),
    )
    assert (home / "token").read_text().strip() == user.secret


def test_the_home_is_not_made_writable_by_merely_starting_there(user):
    user.host("echo made-up > ~/.bashrc")
    for folder in user.home, user.folder:
        assert "~/.bashrc" in user.refusal(cwd=folder)
    user.check(
        can=["grep made-up .bashrc"],
        cannot=["echo >> .bashrc", "touch .zshenv"],
        cwd=user.home,
        flags=["--read", "."],
    )


def test_missing_key_folders_cannot_be_made_and_are_not_left_behind(user):
    user.check(can=["mkdir .other"], cannot=["mkdir -p .ssh; touch .ssh/config"], **in_home(user))
    assert {path.name for path in user.home.iterdir()} == {".local", ".other", "project"}


def test_other_names_for_a_key_are_hidden_too(user):
    user.host(KEYS + "echo made-up | tee linked plain; ln -s $PWD/linked ~/.ssh/other")
    secret_from(user, user.home / "token")
    user.host("ln ~/token token-twin; ln ~/.ssh/id key-twin; ln -s ~/.ssh/id pointer")
    names = "linked", "token-twin", "key-twin", "pointer"
    user.check(can=["grep . plain"], cannot=[f"grep . {name}" for name in names])


def test_a_private_folder_cannot_be_shared_but_a_named_login_can(user):
    user.host(KEYS)
    assert "must stay hidden" in user.refusal(flags=["--read", user.home / ".ssh/id"])
    assert "must stay hidden" in user.refusal(cwd=user.home / ".aws")
    assert user.sh("cat ~/.netrc", flags=["--read", "~/.netrc"]) == "made-up\n"


def test_the_policy_its_includes_and_the_log_cannot_be_altered(user):
    user.host(f"""
        mkdir -p conf/shared logs
        cp {user.policy} conf/shared/team.yaml
        printf 'version: 1\\ninclude: [./shared/team.yaml]\\n' > conf/policy.yaml
        ln conf/policy.yaml twin.yaml""")
    user.policy = "conf/policy.yaml"
    files = "conf/policy.yaml", "conf/shared/team.yaml", "logs/audit.jsonl"
    user.check(
        can=["grep include conf/policy.yaml", "touch conf/new conf/shared/new logs/new"],
        cannot=[
            # Enough to rotate the log, were it rotated.
            *(f"getent hosts {n}.denied.test" for n in range(1, 7)),
            *(f"echo >> {file}" for file in (*files, "twin.yaml")),
            *(f"rm {file}" for file in files),
            *(f"touch new; mv new {file}" for file in files),
            *(rename(folder) for folder in ("conf", "conf/shared", "logs")),
        ],
        flags=["--audit-log", "logs/audit.jsonl", "--limit", "audit_file_bytes=500"],
    )
    lines = (user.work / "logs/audit.jsonl").read_text().splitlines()
    assert {json.loads(line)["host"] for line in lines} >= {"1.denied.test", "6.denied.test"}


def test_a_policy_behind_a_link_that_the_command_could_replace_is_refused(user):
    user.host(f"ln -s {user.policy} policy.yaml; ln -s {user.policy} ~/policy.yaml")
    real, user.policy = user.policy, "policy.yaml"
    assert f"Use the real path, {real}" in user.refusal()
    user.policy = user.home / "policy.yaml"
    assert user.sh("echo ran") == "ran\n"


def test_a_link_left_by_an_earlier_run_widens_nothing(user):
    user.host(KEYS)
    user.sh(f"ln -s {user.home} out; ln -s {user.home}/.config bin")
    assert "symbolic link" in user.refusal(flags=["--write", "out"])
    user.env["PATH"] += f":{user.work}/bin"
    user.check(can=["test -L bin"], cannot=[f"ls {user.home}/.config"])


@pytest.mark.parametrize(
    "save",
    ["echo rotated-value > draft; mv draft token", "mv token token~; echo rotated-value > token"],
    ids=["renamed over", "moved aside"],
)
def test_a_secrets_file_that_is_replaced_from_outside_is_hidden_again(user, save):
    secret_from(user, user.work / "token")
    session = Session(user)
    user.host(save)
    session.comes_to("test ! -s token; test ! -w token; test ! -s token~")
    assert "could have read or changed it" in session.end()


def test_a_secrets_file_that_was_deleted_cannot_be_supplied_by_the_command(user):
    secret_from(user, user.work / "token")
    running = user.start("echo started; read line; echo own-key > token; sleep 600")
    user.host("rm token")
    records = user.home / STATE / "running"
    # The record is saved while the command is frozen, so the command writes only after that.
    wait_for(lambda: any(json.loads(f.read_text())["unguarded"] for f in records.glob("*/*.json")))
    running.popen.stdin.write(b"\n")
    running.popen.stdin.flush()
    assert running.says("could have made the new one").popen.wait() == 137


def test_moving_the_working_folder_ends_the_command(user):
    running = user.start("echo started; sleep 600")
    user.host("mv ~/project ~/moved")
    assert running.says("project was moved or replaced").popen.wait() == 137


def test_a_secrets_missing_file_is_not_mistaken_for_its_stub(user):
    secret_from(user, user.work / "token")
    user.host("rm token")
    assert "No such file" in user.refusal()


def test_saving_a_guarded_file_in_place_leaves_it_guarded_and_the_command_running(user):
    secret_from(user, user.work / "token")
    running = user.start("echo started; read line; grep . token || echo hidden")
    user.host("echo rotated-value > token; chmod 600 token")
    running.popen.communicate(b"\n")
    assert (running.popen.returncode, running.stdout) == (0, "started\nhidden\n")


@pytest.mark.parametrize(
    "patch",
    [
        "monitor._POLL_SECONDS = 3600",
        "from gatekeeper.server import inotify; inotify.open_queue = lambda: None",
    ],
    ids=["told by the kernel", "by polling"],
)
def test_the_monitor_notices_a_replacement(user, patch):
    start = f"import gatekeeper.sandbox.monitor as monitor; {patch}; import gatekeeper.__main__"
    user.program = sys.executable, "-c", start
    secret_from(user, user.work / "token")
    session = Session(user)
    user.host("echo rotated-value > draft; mv draft token")
    session.comes_to("test ! -s token")
    session.end()


def test_a_protected_file_or_a_folder_cannot_be_a_standard_stream(user):
    user.host(f"cp {user.policy} policy.yaml")
    user.policy = user.work / "policy.yaml"
    user.warm = None
    for source, code in (user.policy, 2), (user.home, 1), (user.ca, 0):
        command = ["sh", "-c", f'exec "$@" < {source}', "sh", *user.gatekeeper_run("echo", "ran")]
        done = user.finish(command)
        # Python itself refuses a folder.
        assert (done.returncode != 0, done.stdout) == (code != 0, "" if code else "ran\n")


def test_read_write_and_home_widen_the_view(user):
    user.host("mkdir ~/docs ~/out vendor; echo text > ~/docs/a")
    home = user.home
    flags = ["--read", home / "docs", "--read", "vendor", "--write", "../out", "--home", "../kept"]
    user.check(
        can=[f"grep text {home}/docs/a", f"touch {home}/out/b", "echo 1 > ~/count"],
        cannot=[f"touch {home}/docs/b", "touch vendor/b", "mv vendor other"],
        flags=flags,
    )
    assert (home / "out/b").exists()
    assert user.sh("cat ~/count", flags=flags) == "1\n"


def test_toolchains_on_path_run_read_only_without_the_logins_beside_them(user):
    user.host(f"""
        {PYTHON} -m venv --without-pip .venv
        cd ~
        mkdir -p .cargo/bin .local/bin .local/share/tool/bin .local/share/mail .nvm/v1/bin
        mkdir -p .nvm/v1/include/node .nvm/v1/share
        echo made-up | tee .cargo/credentials.toml .local/share/mail/inbox .nvm/v1/share/data
        echo made-up > .local/share/tool/pyvenv.cfg
        program() {{ printf '#!/bin/sh\\n%s\\n' "$2" > $1; chmod +x $1; }}
        program .cargo/bin/crate true
        program .nvm/v1/bin/runtime 'cat ~/.nvm/v1/share/data'
        program .local/share/tool/bin/tool 'cat ~/.local/share/tool/pyvenv.cfg'
        ln -s ../share/tool/bin/tool .local/bin/tool
        ln -s v1 .nvm/current""")
    folders = "project/.venv/bin", ".cargo/bin", ".local/bin", ".nvm/current/bin", ""
    user.env["PATH"] = ":".join([*(str(user.home / f) for f in folders), SYSTEM_PATH])
    user.check(
        can=[
            "crate",
            "runtime",
            "tool",
            "python -c 'import ssl, sys; print(sys.prefix)' | grep venv",
        ],
        cannot=[
            "touch .venv/lib/new",
            "touch ~/.nvm/v1/bin/new",
            "ls ~/.cargo/credentials.toml",
            "ls ~/.local/share/mail",
        ],
    )
    user.sh("touch .venv/lib/new .venv/bin/new", flags=["--write", ".venv"])


def test_the_command_cannot_plant_code_for_the_gate_to_import(user):
    user.host(f"cp -r {CHECKOUT}/gatekeeper .")
    user.program = sys.executable, "-m", "gatekeeper"  # so the copy runs, and "." is searched
    plant = f'echo \'open("{user.home}/planted", "w")\' | tee mitmproxy.py h2.py h11.py'
    user.check(
        can=[plant, "curl -sSf --http2 https://allowed.witness.test/"],
        cannot=["echo >> gatekeeper/proxy/mitm/http2.py", "mv gatekeeper other"],
        flags=["--engine", "mitmproxy"],
    )
    assert not (user.home / "planted").exists()


def test_what_a_secrets_command_runs_and_reads_is_guarded(user):
    user.host(f'echo {user.secret} > login; echo "cat $PWD/login" > fetch.sh; echo a > other')
    policy = yaml.safe_load(user.policy.read_text())
    run, uses = ["sh", f"{user.work}/fetch.sh"], [f"file:{user.work}/login"]
    policy["secrets"]["WITNESS_TOKEN"]["from"] = {"command": run, "uses": uses}
    user.policy.write_text(yaml.safe_dump(policy))
    call = 'curl -sSf -H "X-Api-Key: $WITNESS_TOKEN" https://keyed.witness.test/echo/plain/'
    user.env["PATH"] = f"{user.work}/bin:{SYSTEM_PATH}"
    plant = "mkdir bin; printf '#!/bin/sh\\nexit 1' > bin/cat; chmod +x bin/cat"
    user.check(
        can=[plant, f"{call} | grep -F '***'", "grep . other"],
        cannot=["grep . login", "echo >> fetch.sh"],
    )


@pytest.mark.parametrize("flags", [[], ["--home", "../kept"]], ids=["empty", "lasting"])
def test_a_login_file_in_the_home_holds_the_placeholder(user, flags):
    policy = yaml.safe_load(user.policy.read_text())
    file = {"path": "~/.tool/login", "template": "key={secret}"}
    policy["secrets"]["WITNESS_TOKEN"]["files"] = [file]
    user.policy.write_text(yaml.safe_dump(policy))
    user.sh('test "$(cat ~/.tool/login)" = "key=$WITNESS_TOKEN"', flags=flags)


def test_a_library_that_is_hard_linked_to_the_gates_is_locked(user):
    theirs = user.work / "env/site-packages"
    user.host(f"""
        mkdir -p ~/gate/library {theirs}/library {theirs}/other
        touch ~/gate/library/__init__.py {theirs}/other/__init__.py
        ln ~/gate/library/__init__.py {theirs}/library""")
    start = (
        "import pathlib, gatekeeper.sandbox.scan as scan, gatekeeper.cli.main as cli\n"
        "scan.LIBRARIES = pathlib.Path.home() / 'gate'; cli.main()"
    )
    user.program = sys.executable, "-c", start
    user.check(
        can=[f"echo >> {theirs}/other/__init__.py"],
        cannot=[f"echo >> {theirs}/library/__init__.py"],
    )
    session = Session(user)
    user.host(f"rm -r env; mkdir -p {theirs}; cp -lr ~/gate/library {theirs}")
    session.comes_to(f"test ! -w {theirs}/library/__init__.py")
    session.end()
