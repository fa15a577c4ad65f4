"""The manifests, put to a real API server. test_pods.py runs them."""

import pytest

from gatekeeper.policy import load, loads
from tests.deploy.files import DEPLOY, POLICY, chart, helm, sidecar

pytestmark = pytest.mark.xdist_group("deploy")

EVERYTHING = {
    "image": {"tag": "1", "digest": f"sha256:{'0' * 64}", "pullSecrets": ["pull"]},
    "serviceAccount": {"create": True, "annotations": {"cloud/role": "gate"}},
    "podAnnotations": {"prometheus.io/scrape": "false"},
    "affinity": {"podAntiAffinity": {}},
    "terminationGracePeriodSeconds": 120,
    "extraEnv": [{"name": "AWS_REGION", "value": "here"}],
    "extraVolumes": [{"name": "roots", "configMap": {"name": "roots"}}],
    "extraVolumeMounts": [{"name": "roots", "mountPath": "/roots"}],
    "refreshTokens": {"claim": "tokens"},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "extraArgs": ["--audit-omit-paths=*"],
    "secrets": {"files": "files"},
    "tls": {"advertise": "gate.example:443", "secret": "tls", "annotations": {"a/b": "c"}},
    "networkPolicy": {"sandboxNamespace": "sandboxes"},
    "agentSandbox": {"enabled": True},
}


def as_built_in(template):
    """What agent-sandbox's controller makes of a SandboxTemplate."""
    metadata, spec = template["metadata"], template["spec"]
    pod = spec["podTemplate"]
    yield {"apiVersion": "v1", "kind": "Pod", **pod, "metadata": metadata | pod["metadata"]}
    yield {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": metadata,
        "spec": {"podSelector": {}, **spec["networkPolicy"]},
    }


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["defaults", "everything"])
def test_the_chart_is_valid_at_the_restricted_pod_security_level(cluster, values):
    assert "0 chart(s) failed" in helm("lint", "--strict", "--kube-version=1.30.0", **values)
    made = chart(**values)
    assert {"Deployment", "PodDisruptionBudget", "NetworkPolicy"} <= {kind for kind, _ in made}
    for (kind, name), manifest in made.items():
        if kind not in ("SandboxWarmPool", "ServiceMonitor"):
            for each in as_built_in(manifest) if kind == "SandboxTemplate" else [manifest]:
                assert cluster.objections(each) == [], (kind, name)


def test_the_sidecar_is_valid_and_only_its_firewall_is_privileged(cluster):
    for manifest in sidecar().values():
        assert cluster.objections(manifest, "default") == []
    pod = sidecar()["Pod", "sandbox"]
    assert "NET_ADMIN" in cluster.objections(pod)[0]
    del pod["spec"]["initContainers"][0]
    assert cluster.objections(pod) == []
    pod["spec"]["readOnlyRoot"] = True
    assert "unknown field" in cluster.objections(pod)[0]


def test_the_example_policies_load():
    assert loads(sidecar()["ConfigMap", "sandbox-policy"]["data"]["policy.yaml"]).secrets
    assert load(DEPLOY / "compose/policy/policy.yaml").secrets


def test_a_policy_reaches_the_gate_unchanged_as_a_mapping_or_as_text():
    text = '  # {{ not a template }}\n  version: 1\n  allow: ["api.test"]\n'
    files = chart(policies={"a": POLICY, "b": text})["ConfigMap", "gatekeeper-policies"]["data"]
    assert files["b.yaml"] == text
    assert loads(files["a.yaml"]).digest == loads(text).digest


def test_a_sandbox_may_reach_the_proxy_port_and_nothing_else():
    made = chart(**EVERYTHING)
    template = made["SandboxTemplate", "gatekeeper"]["spec"]
    fence = made["NetworkPolicy", "gatekeeper-sandboxes"]["spec"]
    gate = made["Deployment", "gatekeeper"]["spec"]["template"]
    [way_out] = fence["egress"]
    assert template["networkPolicy"]["egress"] == [way_out]
    assert way_out["ports"] == [{"port": 3128, "protocol": "TCP"}]
    assert [to["podSelector"]["matchLabels"] for to in way_out["to"]] == [
        gate["metadata"]["labels"]
    ]
    assert template["podTemplate"]["metadata"]["labels"] == fence["podSelector"]["matchLabels"]
    assert "--advertise=http://10.96.0.51:3128" in gate["spec"]["containers"][0]["args"]


def test_the_usual_values_reach_the_pod():
    labels = {"team": "platform", "app.kubernetes.io/name": "other"}
    made = chart(**EVERYTHING, podLabels=labels)
    deployment = made["Deployment", "gatekeeper"]["spec"]
    metadata, pod = deployment["template"]["metadata"], deployment["template"]["spec"]
    [gate] = pod["containers"]
    assert metadata["labels"] == labels | deployment["selector"]["matchLabels"]
    assert metadata["annotations"]["prometheus.io/scrape"] == "false"
    account = made["ServiceAccount", pod["serviceAccountName"]]
    assert account["metadata"]["annotations"] == {"cloud/role": "gate"}
    assert (pod["terminationGracePeriodSeconds"], pod["affinity"]) == (120, EVERYTHING["affinity"])
    assert gate["image"] == f"gatekeeper@sha256:{'0' * 64}"
    assert EVERYTHING["extraEnv"][0] in gate["env"]
    writable = {each["mountPath"] for each in gate["volumeMounts"] if not each.get("readOnly")}
    assert writable == {"/roots", "/keys/refresh-tokens"}
    assert {each["name"] for each in gate["volumeMounts"]} == {v["name"] for v in pod["volumes"]}


def test_the_service_monitor_selects_the_metrics_port_alone():
    made = chart(**EVERYTHING)
    monitor = made["ServiceMonitor", "gatekeeper"]["spec"]
    [service] = [
        each
        for (kind, _), each in made.items()
        if kind == "Service"
        and monitor["selector"]["matchLabels"].items() <= each["metadata"]["labels"].items()
    ]
    assert [port["name"] for port in service["spec"]["ports"]] == [monitor["endpoints"][0]["port"]]


def test_an_empty_list_of_peers_admits_nobody():
    made = chart(networkPolicy={"control": [], "metrics": []})
    [rule] = made["NetworkPolicy", "gatekeeper"]["spec"]["ingress"]
    assert rule["ports"] == [{"port": 3128}]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"policies": {}}, "at least one policy"),
        ({"clusterIP": ""}, "set clusterIP"),
        ({"replica": 3}, "replica"),
        ({"tls": {"advertise": "gate.example"}}, "advertise"),
        ({"tls": {"secret": "tls"}}, "needs tls.advertise"),
    ],
)
def test_values_that_cannot_work_are_refused(values, cause):
    assert cause in helm("template", "gatekeeper", code=1, **values)
