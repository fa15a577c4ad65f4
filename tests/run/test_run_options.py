"""The host's ports, hidden paths, optional secrets and a live policy, under any policy."""

import pytest

from tests.run.developer import INDEX, KEY
from tests.support.waiting import wait_for

GET = "curl -so /dev/null -w '%{http_code} '"
# For each line of its input, it prints what the index and the model's API answer.
PROBE = f"""echo started; while read -r name; do
    codes=$({GET} https://{INDEX}/simple/pip/; {GET} https://api.openai.com/) || true
    echo "$name $codes"
done"""


@pytest.fixture
def run(developer):
    def run(policy, script, *options, code=0):
        file = developer.save("policy.yaml", policy)
        words = ("run", "--policy", file, *options, "sh", "-ec", script)
        return developer.gatekeeper(*words, code=code)

    return run


@pytest.mark.parametrize("how", ["option", "section", "rule"])
def test_one_port_of_the_hosts_loopback_is_reached_and_logged(developer, run, how):
    opened, closed = (developer.user.lab.box.call(developer.origins.http) for _ in range(2))
    policy, options = {
        "option": ("{}", ["--host-port", str(opened.port)]),
        "section": (f"run: {{host_ports: [{opened.port}]}}", []),
        "rule": (f"allow: ['tcp://127.0.0.1:{opened.port}']", []),
    }[how]
    script = f"{GET} localhost:{opened.port}; {GET} localhost:{closed.port} || true"
    assert run(policy, script, *options).stdout == "200 000 "
    assert len(opened.requests) == 1 and closed.untouched
    assert not developer.internet.dialled  # The parent proxy has a loopback of its own.
    logged = {(e["protocol"], e["verdict"], e["host"], e["port"]) for e in developer.events()}
    assert {each for each in logged if each[0] != "log"} == {
        ("tcp", "allow", "127.0.0.1", opened.port)
    }


@pytest.mark.parametrize("options", ["61128", "61129", "61153", "53", "3000 --publish 3000"])
def test_a_host_port_is_never_one_of_the_gates_own(run, options):
    done = run("{}", "echo started", "--host-port", *options.split(), code=2)
    assert not done.stdout and "cannot reach the host's port" in done.stderr


def test_hidden_paths_cannot_be_read_or_changed(developer, run):
    user = developer.user
    user.host("mkdir private; echo secret | tee notes private/a > plain; ln notes twin")
    script = """cat notes twin plain; ls private
        for path in notes private/b later/c; do ! (echo x > $path) 2>/dev/null || exit 1; done"""
    assert run("run: {hide: [private, later/]}", script, "--hide", "notes").stdout == "secret\n"
    assert user.host("cat notes private/*") == "secret\n" * 2 and not (user.work / "later").exists()
    assert "does not exist" in run("{}", "true", "--hide", "note", code=2).stderr
    assert "git tracks it" in run("{}", "true", "--hide", "README", code=2).stderr


def test_the_section_shares_folders_and_an_option_beats_its_variable(developer, run):
    user = developer.user
    user.host("mkdir ~/docs ~/out; echo read > ~/docs/a")
    policy = "run: {read: ~/docs, write: ../out, home: ~/own, env: [A=1, B=2, UNSET], args: [-u]}"
    script = f"cat {user.home}/docs/a > ../out/b; echo $A$B > ~/c; case $- in *u*) echo u; esac"
    assert run(policy, script, "--env", "B=3").stdout == "u\n"
    assert user.host("cat ~/out/b ~/own/c") == "read\n13\n"


def test_an_optional_secret_without_a_value_still_guards_its_host(developer, run):
    sources = {"A": "env:UNSET", "B": "file:/missing", "C": {"command": "false"}, "D": "env:SET"}
    secrets = {n: {"from": s, "hosts": [INDEX], "optional": True} for n, s in sources.items()}
    developer.user.env["SET"] = KEY
    script = f"""echo ${{A-}}${{B-}}${{C-}}
        for key in strangers "$D"; do {GET} -H "Authorization: Bearer $key" https://{INDEX}; done"""
    assert run({"allow": [INDEX], "secrets": secrets}, script).stdout == "\n403 401 "
    assert [each["authorization"] for each in developer.index.requests] == [f"Bearer {KEY}"]


def test_only_the_files_outside_the_shared_folders_are_read_again(developer):
    user = developer.user
    inner = developer.save("project/inner.yaml", "allow: []\n")
    developer.save("project/other.yaml", "allow: [api.openai.com]\n")
    outer = developer.save("policy.yaml", f"include: [{inner}]\n")
    command = user.command(*user.program, "run", "--policy", outer, "sh", "-c", PROBE)
    process = user.lab.start(command, user.env).says("started")

    def answers_after(text, message):
        before = process.stderr.count(message)
        developer.save("draft", text).rename(outer)
        wait_for(lambda: process.stderr.count(message) > before, lambda: process.stderr)
        name = f"probe-{len(process.stdout)}"
        process.popen.stdin.write(f"{name}\n".encode())
        process.popen.stdin.flush()
        return process.says(name).stdout.split()[-2:]

    inner.write_text("allow: [api.openai.com]\n...\n")
    opened = f"include: [{inner}]\nallow: [{INDEX}]\n"
    assert answers_after(opened, "reloaded the policy") == ["200", "000"]
    assert answers_after("allow: [", "the last one stays") == ["200", "000"]
    shared = f"include: [{user.work}/other.yaml]\n"
    assert answers_after(shared, "read only at the start") == ["200", "000"]
    secret = f"secrets: {{A: {{from: 'file:{inner}', hosts: [{INDEX}]}}}}\n"
    assert answers_after(secret, "the secret A is new") == ["200", "000"]
    assert answers_after(f"include: [{inner}]\n", "reloaded the policy") == ["000", "000"]
    assert "api.openai.com" not in developer.internet.dialled
    process.kill()
