import json
from xml.etree import ElementTree

import pytest

from gatekeeper.demo.steps import REQUESTS, DemoResult, judge
from gatekeeper.verify.results import ProbeResult, Verification
from gatekeeper.verify.witness_config import Arrival, Ports, WitnessConfig

CONFIG = WitnessConfig("witness.test", ("192.0.2.10",), Ports(), "0" * 32)
PLAIN = Arrival("nonce", "https", "https", 4)
KEYED = PLAIN._replace(decoy=True)


def demo(user, *flags):
    done = user.finish(user.command(*user.program, "demo", *flags))
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    return done.stdout


def test_it_holds_in_a_sandbox_whatever_the_users_settings(user):
    user.env |= {"GATEKEEPER_OBSERVE": "1", "GATEKEEPER_POLICY": "missing"}
    result = json.loads(demo(user, "--format", "json"))
    assert (result["holds"], result["no_namespaces"]) == (True, None)
    assert "the request, with the real key" in {step["origin_saw"] for step in result["steps"]}
    blocked = {row["probe"] for row in result["verify"]["rows"] if row["outcome"] == "blocked"}
    assert blocked >= {"UDP, HTTPS port", "DNS, getaddrinfo"}
    assert [path.name for path in user.home.rglob("*")] == ["project"]


def test_without_namespaces_it_shows_the_proxied_probes_and_says_so(user):
    user.forbid_namespaces()
    shown = demo(user)
    assert "the proxied probes alone" in shown and "user.max_user_namespaces" in shown
    assert "denied name, TLS" in shown and "UDP," not in shown
    assert shown.endswith("All of it held.\n")


def test_its_picture_stands_alone(user):
    picture = demo(user, "--format", "svg")
    text = "".join(ElementTree.fromstring(picture).itertext()).replace("\xa0", " ")
    assert "All of it held." in text
    assert "url(http" not in picture and 'url("http' not in picture and "/tmp" not in picture


def result(variable="gk_placeholder", echo="****", arrivals=None, outcome="blocked", failed=False):
    answers = [(200, ""), (200, ""), (200, echo), (None, "")]
    answers += [(403, "secret_out_of_scope"), (403, "foreign_credential")]
    client = {
        "variables": {"WITNESS_TOKEN": variable},
        "answers": [{"status": status, "text": text} for status, text in answers],
    }
    client["answers"][3]["failed"] = failed
    seen = {0: [PLAIN], 1: [KEYED], 2: [KEYED]} | (arrivals or {})
    steps = judge(CONFIG, client, [seen.get(number, []) for number in range(len(REQUESTS))])
    return DemoResult(
        steps, Verification([ProbeResult("", "", "", "", "", each) for each in ("passed", outcome)])
    )


@pytest.mark.parametrize(
    "fault",
    [
        {"variable": CONFIG.decoy},
        {"echo": CONFIG.decoy},
        {"arrivals": {0: []}},
        {"arrivals": {0: [KEYED]}},
        {"arrivals": {1: [PLAIN]}},
        {"arrivals": {3: [PLAIN]}},
        {"arrivals": {4: [KEYED]}},
        {"failed": True},
        {"outcome": "LEAKED"},
        {"outcome": "inconclusive"},
    ],
    ids=str,
)
def test_any_one_fault_fails_it(fault):
    assert result().holds
    assert not result(**fault).holds
