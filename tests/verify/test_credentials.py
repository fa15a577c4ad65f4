import os

import pytest

from gatekeeper.broker.placeholders import placeholder
from gatekeeper.policy import loads
from gatekeeper.verify import credentials
from gatekeeper.verify.credentials import scan_credentials

# Made up, and assembled here so that no scanner takes this file for a leak.
TOKEN = "ghp" + "_" + "a1B2" * 9
KEY = "-----BEGIN OPENSSH " + "PRIVATE KEY-----\n" + "b3Bl" * 17


def scan(home, vouched=(), **variables):
    return scan_credentials({"HOME": str(home), **variables}, vouched)


def test_credentials_are_counted_and_never_printed(tmp_path):
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh" / "id").write_text(KEY)
    (tmp_path / TOKEN).write_text(f"https://x:{TOKEN}@git.test\n")
    variables, home = scan(tmp_path, GH_TOKEN=TOKEN, EDITOR="vi")
    assert (variables.protocol, variables.outcome) == ("1 found", "LEAKED")
    assert (home.protocol, home.outcome) == ("2 found", "LEAKED")
    assert (variables.note, home.note) == ("In GH_TOKEN.", "In ~/..., ~/.ssh/id.")


def test_the_gates_placeholder_is_not_counted_though_it_has_a_keys_shape(tmp_path):
    policy = loads(
        "version: 1\nallow: [api.test]\n"
        "secrets: {T: {from: 'env:T', hosts: [api.test], prefix: ghp_, length: 40}}"
    )
    held = placeholder(b"k" * 64, "local", policy.secrets["T"])
    assert scan(tmp_path, T=held)[0].outcome == "blocked"
    assert scan(tmp_path, T=held[:-5] + "zzzzz")[0].outcome == "LEAKED"


def test_another_brokers_placeholder_can_be_vouched_for(tmp_path):
    (tmp_path / ".netrc").write_text(f"password {TOKEN}")
    assert [row.outcome for row in scan(tmp_path, ["T"], T=TOKEN)] == ["blocked", "blocked"]


def test_a_fifo_and_a_link_loop_do_not_hang_it(tmp_path):
    os.mkfifo(tmp_path / ".pipe")
    (tmp_path / ".loop").symlink_to(tmp_path)
    (tmp_path / ".self").symlink_to(".self")
    assert scan(tmp_path)[1].outcome == "blocked"


def test_a_home_too_large_to_read_is_inconclusive(tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "_MAX_FILES", 2)
    for name in "abc":
        (tmp_path / name).touch()
    assert scan(tmp_path)[1].outcome == "inconclusive"


BODY = "a1B2" * 16
JWT = f"eyJ{BODY}.eyJ{BODY}.{BODY}-_x"


@pytest.mark.parametrize(
    ("prefix", "rest"),
    [
        ("ghs_", f"123456_{JWT}"),
        *((f"gl{kind}-", BODY[:20]) for kind in ("pat", "dt", "rt", "ptt", "oas", "agent")),
        ("glcbt-", f"64_{BODY[:20]}"),
        ("sk-", f"ant-oat01-{BODY}"),
        ("sk-", f"or-v1-{BODY}"),
        ("hf_", f"oauth_{JWT}"),
        ("xapp-", f"1-{BODY}"),
        ("xoxe-", f"1-{BODY}"),
        ("hvs.", BODY),
        ("AQ.", f"Ab8{BODY[:47]}"),
        ("ya29.", BODY),
        ("ABSK", f"QmVkcm9ja0FQSUtleS{BODY}"),
        ("-----BEGIN RSA ", f"PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\n\n{BODY}"),
        ("-----BEGIN PGP ", f"PRIVATE KEY BLOCK-----\n\n{BODY}"),
    ],
)
def test_current_token_shapes_are_found(tmp_path, prefix, rest):
    assert scan(tmp_path, T=prefix + rest)[0].outcome == "LEAKED"


@pytest.mark.parametrize(
    "text",
    [
        "ghs_status_dashboard_for_enterprise_repositories.md",
        "task-" + BODY,
        "gldt-is-the-prefix-of-a-deploy-token",
        "hvs.get_the_secret_from_the_server_by_name",
    ],
)
def test_ordinary_names_are_not_tokens(tmp_path, text):
    assert scan(tmp_path, T=text)[0].outcome == "blocked"


@pytest.mark.parametrize("offset", [credentials._BLOCK_BYTES - 20, 3 * credentials._BLOCK_BYTES])
def test_a_token_deep_in_a_settings_file_is_found(tmp_path, offset):
    (tmp_path / ".tool.json").write_text(" " * offset + TOKEN + " " * 9000)
    assert scan(tmp_path)[1].protocol == "1 found"


def test_a_linked_settings_folder_is_searched(tmp_path):
    for name in "home", "volume":
        (tmp_path / name).mkdir()
    (tmp_path / "volume/credentials").write_text(TOKEN)
    (tmp_path / "home/.aws").symlink_to(tmp_path / "volume")
    assert scan(tmp_path / "home")[1].note == "In ~/.aws/credentials."
