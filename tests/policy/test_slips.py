"""Slips of typing that are valid YAML, and would make a policy do less than it seems to."""

import pytest

from gatekeeper.policy import PolicyError, compose, load, loads
from gatekeeper.policy.render import entry, flow

DENY = "deny:\n  - host: .a.test\n"
ALLOW = "allow:\n  - host: a.test\n"
SECRET = "secrets:\n  KEY:\n    from: env:KEY\n"
BOUND = SECRET + "    hosts: a.test\n"


def refusal(read, *arguments):
    with pytest.raises(PolicyError) as caught:
        read(*arguments)
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("deny:\n  -bad.a.test", "space after a list's dash"),
        ("deny:\n  -.ads.a.test", "space after a list's dash"),
        ("deny:\n  -*.ads.a.test", "space after a list's dash"),
        ("deny:\n  - -bad.a.test", "space after a list's dash"),
        ("deny:\n  -host: a.test", "space after a list's dash"),
        ("allow:\n  -a.test", "space after a list's dash"),
        (DENY + "    except:\n      -ok.a.test", "space after a list's dash"),
        (DENY + "    methods:\n      -DELETE", "space after a list's dash"),
        (ALLOW + "    mcp:\n      tools:\n        -search", "space after a list's dash"),
        (SECRET + "    hosts:\n      -a.test", "space after a list's dash"),
        ("allow:\n  - a.test\n...\n  - b.test\n", "`...` on line 3 ends the policy"),
        ("allow: a.test\r\n...\r\ndeny: b.test\r\n", "`...` on line 2 ends the policy"),
        ("deny:\n  - a.test\n  -b.test\n", "Line 3 needs a space"),
        (DENY + "    paths:\n      - /a\n       -/b", "p:5: YAML reads this line as more"),
        (DENY + "    reason: No ads\n      - b.test", "p:4: YAML reads this line as more"),
        (DENY + '    reason: "No ads\n  - b.test\n  - c.test # 5"', "p:4: YAML reads this line"),
        (ALLOW + "    reason: >\n      Docs\n      methods: [GET]\n", "p:5: YAML reads this line"),
        (DENY + "    reason: |\n      Ads\n      - host: b.test", "p:5: YAML reads this line"),
        (ALLOW + "    reason: Docs\n      methods:GET", "p:4: YAML reads this line"),
        (DENY + '    paths: /admin"', 'a stray "'),
        (DENY + "    paths: /admin]", "a stray ]"),
        (DENY + "    paths: /admin}", "a stray }"),
        (DENY + "    paths: /admin\u200b", "an invisible character"),
        (DENY + "    paths: [\u201c/admin\u201d]", "curly quotes"),
        ("deny:\n  - \u201c*.a.test\u201d", "curly quotes"),
        (BOUND + "    in: query:key, form:key", "not one position"),
        ("secrets:\n  KEY:\n    from: env: KEY", "Remove the space after 'env:'"),
        ("secrets:\n  KEY: {from: env: KEY}", "Remove the space after 'env:'"),
    ],
)
def test_a_slip_is_an_error_that_names_it(text, said):
    assert said in refusal(loads, text, "p")


def test_a_param_without_its_braces_is_no_literal_path():
    text = "params: [repo]\n" + DENY + "    paths: /repos/$repo/**"
    assert "Write ${repo}" in refusal(loads, text, "p", {"repo": "acme/app"})


@pytest.mark.parametrize(
    "reason",
    [
        "Off limits\n      - ask the owner first",
        "|\n      Because:\n      - it is private\n      see: the wiki",
        "\u201cNo\u201d, they said",
        "|\n      Use one of these instead:\n      - mirror.corp.example\n      - /v2/*",
        ">\n      No.\n      Except: when the owner agrees",
        "Clone with https, not\n      git://a.test/r",
        '"Clone with https, not\n      git://a.test/r"',
    ],
)
def test_a_reason_may_still_be_any_prose(reason):
    assert len(loads(f"{DENY}    reason: {reason}\n  - b.test\n").deny) == 2


def test_a_host_that_starts_with_a_dash_loads_in_quotes_and_is_written_so():
    [rule] = loads('deny: "-odd.a.test"').deny
    assert rule.target.host.name == "-odd.a.test"
    assert loads(f"deny: [{flow(entry(rule, deny=True))}]").deny == (rule,)


def test_several_hosts_in_one_flag_get_advice_for_flags():
    assert "Repeat the flag" in refusal(compose, None, {}, ["a.test,b.test"], [])


@pytest.mark.parametrize("token", ["ghp_" + "Zx81kQp02mNv74Lw" * 2, "f3a9c07be21d4468" * 2])
def test_a_token_in_place_of_a_secrets_name_is_not_repeated(token, monkeypatch):
    said = refusal(compose, None, {}, [], [f"{token}@a.test"])
    assert "never its value" in said and token not in said
    monkeypatch.setenv(token, "a variable after all")
    names = [token, "HUGGINGFACEHUB_API_TOKEN", "my_key"]
    assert list(compose(None, {}, [], [f"{name}@a.test" for name in names]).secrets) == names


def test_a_wrong_param_names_the_file_once_in_each_problem(tmp_path):
    (file := tmp_path / "setup.yaml").write_text("params: [repo]")
    lines = refusal(load, file, {"rpo": "x"}).splitlines()
    assert [line.count("setup.yaml") for line in lines] == [1, 1]
