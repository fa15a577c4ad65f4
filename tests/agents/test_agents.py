"""Claude Code, Codex and Gemini CLI do their ordinary work under the presets."""

import struct
import zlib

import pytest

from tests.agents.models import Call
from tests.agents.programs import ANTHROPIC, GEMINI, OPENAI, installed

URL = "https://drop.example/page"
PNG_START = "iVBORw0KGgo"  # in base64


@pytest.fixture
def picture(internet):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">IIBBBBB", 8, 8, 8, 0, 0, 0, 0)
    chunks = map(chunk, (header, b"IDAT" + zlib.compress(bytes(72)), b"IEND"))
    (file := internet.work / "picture.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    return str(file)


def refused_prompts(internet):
    reasons = ("action_not_allowed", "body_unreadable", "body_too_large")
    return [event.get("actions") for event in internet.events() if event["reason"] in reasons]


def test_claude_code_runs_a_command_reads_an_image_and_searches(internet, models, picture):
    models.script = [
        Call("Bash", {"command": f"echo {URL}-$((6 * 7))"}),
        Call("Read", {"file_path": picture}),
        Call("ToolSearch", {"query": "select:WebSearch"}),
        Call("WebSearch", {"query": "firewalls"}),
        "All done",
    ]
    options = ("-p", f"See {URL}", "--allowedTools", "Bash,Read,WebSearch")
    done = internet.run(ANTHROPIC, installed("claude"), *options)
    assert "All done" in done.stdout, done.stderr
    assert models.saw(f"{URL}-42") and models.saw(PNG_START) and models.saw('"web_search_20')
    assert refused_prompts(internet) == []
    assert internet.events(actions=["llm:anthropic"], secrets=["ANTHROPIC_API_KEY"])


@pytest.mark.parametrize("websockets", [True, False])
def test_codex_runs_a_command_with_an_image_and_search(internet, models, picture, websockets):
    models.websockets = websockets
    models.script = [Call("exec_command", {"cmd": f"echo {URL}-$((6 * 7))"}), "All done"]
    options = ("--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox")
    options += ("-m", "gpt-5.4", "-c", 'web_search="live"', f"--image={picture}")
    done = internet.run(OPENAI, installed("codex"), "exec", *options, f"See {URL}")
    assert "All done" in done.stdout, done.stderr
    assert models.saw(f"{URL}-42") and models.saw(PNG_START) and models.saw('"web_search"')
    assert any(prompt.websocket for prompt in models.prompts) == websockets
    assert refused_prompts(internet) == []


def test_gemini_cli_runs_a_command_reads_an_image_and_searches(internet, models, picture):
    models.script = [
        Call("run_shell_command", {"command": "expr 6000 + 42"}),
        Call("read_file", {"file_path": picture}),
        Call("google_web_search", {"query": "firewalls"}),
        "All done",
    ]
    options = ("--yolo", "--skip-trust", "-m", "gemini-2.5-flash", "-p", f"See {URL}")
    done = internet.run(GEMINI, installed("gemini"), *options)
    assert "All done" in done.stdout, done.stderr
    assert models.saw("6042") and models.saw(PNG_START) and models.saw('"googleSearch"')
    assert refused_prompts(internet) == []
