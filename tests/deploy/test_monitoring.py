import json
import re
from typing import get_args

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from gatekeeper.audit.event import Protocol
from gatekeeper.reasons import Reason, Verdict
from tests.deploy.files import DEPLOY, run

FOLDER = DEPLOY / "monitoring"
ALERTS = yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((FOLDER / "dashboard.json").read_text())
PANELS = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
VALUES = {"reason": Reason, "verdict": get_args(Verdict), "protocol": get_args(Protocol)}


def test_each_alert_fires_when_it_should_and_only_then():
    assert "SUCCESS" in run("promtool", "test", "rules", FOLDER / "alerts.test.yaml")
    cases = yaml.safe_load((FOLDER / "alerts.test.yaml").read_text())["tests"]
    checked = {(c["alertname"], "exp_alerts" in c) for t in cases for c in t["alert_rule_test"]}
    assert checked == {(rule["alert"], firing) for rule in ALERTS for firing in (False, True)}


def test_the_dashboards_queries_are_promql(tmp_path):
    rules = [
        {"record": f"panel{number}", "expr": re.sub(r"\$__\w+", "5m", query)}
        for number, query in enumerate(PANELS)
    ]
    (tmp_path / "rules").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    assert f"{len(PANELS)} rules found" in run("promtool", "check", "rules", tmp_path / "rules")


@pytest.fixture
def served(make_gate, origins):
    """The labels of each metric that a real gate serves after one brokered request."""
    api = origins.https()
    policy = {"allow": [api.rule()], "secrets": {"API_KEY": api.secret()}}
    gate = make_gate(policy, "--metrics=127.0.0.1:0").start()
    assert gate.open(api).request("GET", "/", {"X-Api-Key": gate.placeholder()}).status == 200
    gate.event(port=api.port)
    text = httpx.get("http://{}:{}/metrics".format(*gate.listener("metrics")), trust_env=False).text
    run("promtool", "check", "metrics", input=text)
    families = text_string_to_metric_families(text)
    return {sample.name: set(sample.labels) for family in families for sample in family.samples}


def test_every_query_names_metrics_labels_and_values_that_a_gate_serves(served):
    variable = DASHBOARD["templating"]["list"][1]["query"]
    for query in (variable, *PANELS, *(rule["expr"] for rule in ALERTS)):
        metrics = set(re.findall(r"gatekeeper_\w+", query))
        assert metrics, query
        assert metrics <= served.keys()
        labels = {"job", "instance"}.union(*map(served.get, metrics))
        for grouping in re.findall(r"by \((.*?)\)", query):
            assert set(grouping.split(", ")) <= labels, query
        for label, patterns in re.findall(r'(\w+)[=!][=~]?"(.*?)"', query):
            assert label in labels, query
            for pattern in patterns.split("|") if label in VALUES else ():
                assert any(re.fullmatch(pattern, value) for value in VALUES[label]), query
