"""A folder that the user shares does not bring the logins in it."""

import pytest
import yaml

from tests.run.user import PYTHON

LOGINS = """
    .claude/.credentials.json .claude.json .claude.json.backup .claude/backups/a .codex/auth.json
    .gemini/oauth_creds.json .gemini/.env .qwen/oauth_creds.json .config/github-copilot/apps.json
    .local/share/opencode/auth.json .aider/oauth-keys.env .cache/huggingface/token .vault-token
    .config/git/credentials .config/glab-cli/config.yml .terraform.d/credentials.tfrc.json .pgpass
    .gem/credentials .m2/settings.xml .config/containers/auth.json .config/google-chrome/Cookies
""".split()


def make(user, *names):
    user.host(f"cd; for f in {' '.join(names)}; do mkdir -p $(dirname $f); echo made-up > $f; done")


@pytest.mark.parametrize("flag", ["--read", "--write"])
def test_sharing_an_agents_folder_shows_its_settings_but_not_its_login(user, flag):
    make(user, ".claude/.credentials.json", ".claude/settings.json")
    user.check(
        can=["grep made-up ~/.claude/settings.json"],
        cannot=["grep made-up ~/.claude/.credentials.json"],
        flags=[flag, user.home / ".claude"],
    )


def test_sharing_the_home_shows_no_login_wherever_a_variable_has_moved_it(user):
    moved = {
        "CLAUDE_CONFIG_DIR": ("c", "c/.credentials.json"),
        "CODEX_HOME": ("x", "x/auth.json"),
        "XDG_CONFIG_HOME": ("settings", "settings/gh/hosts.yml"),
        "KUBECONFIG": (f"a.yaml:{user.home}/b.yaml", "b.yaml"),
    }
    user.env |= {name: f"{user.home}/{value}" for name, (value, _) in moved.items()}
    logins = [*LOGINS, *(file for _, file in moved.values())]
    make(user, *logins, "x/config.toml")
    shown = user.sh(f"cd {user.home}; grep -rl made-up .", flags=["--read", user.home])
    assert shown == "./x/config.toml\n"


def test_naming_a_part_of_a_login_folder_does_not_show_the_rest(user):
    make(user, ".docker/config.json", ".docker/cli-plugins/a")
    user.check(
        can=[f"grep made-up {user.home}/.docker/cli-plugins/a"],
        cannot=[f"grep made-up {user.home}/.docker/config.json", f"touch {user.home}/.docker/a"],
        flags=["--read", user.home, "--read", user.home / ".docker/cli-plugins"],
    )


def test_a_secrets_login_file_takes_the_place_of_the_hidden_one(user):
    make(user, ".codex/auth.json")
    policy = yaml.safe_load(user.policy.read_text())
    file = {"path": "~/.codex/auth.json", "template": "key={secret}"}
    policy["secrets"]["WITNESS_TOKEN"]["files"] = [file]
    user.policy.write_text(yaml.safe_dump(policy))
    script = 'test "$(cat ~/.codex/auth.json)" = "key=$WITNESS_TOKEN"'
    user.sh(script, flags=["--read", user.home / ".codex"])


def test_a_file_given_as_standard_input_cannot_be_changed(user):
    user.host("printf 'one\\ntwo\\n' > ~/input")
    write = "for p in self 1; do echo lost > /proc/$p/fd/0 || true; done 2>&-"
    command = user.gatekeeper_run("sh", "-c", f"cat; {write}; {PYTHON} -c 'open(0).seek(0)'")
    done = user.finish(["sh", "-c", f'exec < {user.home}/input; read a; exec "$@"', "sh", *command])
    assert (done.returncode, done.stdout) == (0, "two\n"), done.stderr
    assert (user.home / "input").read_text() == "one\ntwo\n"
