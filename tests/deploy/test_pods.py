"""The manual's kubectl and helm commands, typed at a real API server.

Podman then runs the pods that they made, in namespaces with no route out.
"""

import json
import shlex
import sys
from contextlib import closing
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest
import yaml

from tests.deploy import witnessed
from tests.deploy.files import DEPLOY
from tests.deploy.pod import Pod
from tests.deploy.podman import IMAGE
from tests.docs.manual import documented
from tests.fleet.postgres import Postgres
from tests.verify.lab import OUTSIDE, ROUTER

pytestmark = [pytest.mark.xdist_group("deploy"), pytest.mark.timeout(900)]

TOKEN = "operator-0123456789abcdef"
AGENT_SANDBOX = "extensions.agents.x-k8s.io/v1beta1"
# These rules stand in for the network plugin, which lets a sandbox reach the proxy's port alone.
NETWORK_POLICY = """
table inet plugin {
    chain egress {
        type filter hook prerouting priority 0
        iifname inner icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept
        iifname inner tcp dport 3128 fib daddr type local accept
        iifname inner reject with icmpx admin-prohibited
    }
}
"""
KEEP_A_REFRESH_TOKEN = """
import authlib, botocore, google.auth, hvac, jwt, pathlib, psycopg
from gatekeeper.broker.services.chain import RefreshTokenChain
with RefreshTokenChain(pathlib.Path("/keys"), "first") as chain:
    chain.save()
"""


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/deploy").symlink_to(DEPLOY)
    return tmp_path / "work"


def test_the_sidecar_brokers_a_secret_and_is_the_only_way_out(podman, cluster, lab, work):
    cluster = cluster.in_new_namespace("sidecar", "privileged")
    (work / "token").write_text(lab.setup["decoy"] + "\n")
    cluster.type(documented("kubectl create secret generic sandbox-secrets"), work)
    cluster.type(documented("kubectl apply -f deploy/kubernetes/sidecar.yaml"), work)

    # The witness's policy, with its secret from where the shipped policy has it.
    shipped = yaml.safe_load(cluster.contents("configmaps", "sandbox-policy")["policy.yaml"])
    policy = lab.setup["policy"].replace(
        "env:WITNESS_TOKEN", shipped["secrets"]["GITHUB_TOKEN"]["from"]
    )
    change = shlex.quote(json.dumps({"data": {"policy.yaml": policy}}))
    cluster.type(f"kubectl patch configmap sandbox-policy --patch {change}", work)

    pod = Pod(podman, lab.box, cluster.get("pods", "sandbox")["spec"], cluster)
    assert list(pod.containers) == ["firewall", "gate", "sandbox"]
    pod.run("firewall")
    gate = pod.start("gate", *witnessed.gate_flags(lab)).says("gatekeeper: ready")
    pod.exec("gate", *pod.containers["gate"]["startupProbe"]["exec"]["command"])
    pod.start_detached("sandbox")
    cluster.report_ready("sandbox")
    cluster.type(documented("kubectl wait"), work)

    # The API server finds the pod and its container, but has no kubelet to hand the command to.
    enter = documented("kubectl exec -it")
    assert "does not have a host assigned" in cluster.type(enter, work, code=1)
    shell = shlex.split(enter.partition(" -- ")[2])
    seen = pod.exec("sandbox", *shell, input="env; cat /gate/*.sh /gate/*.pem")
    assert "\nWITNESS_TOKEN=" in seen
    assert lab.setup["decoy"] not in seen
    assert "PRIVATE KEY" not in seen
    witnessed.assert_sealed_and_brokered(pod.run("sandbox", *witnessed.verify(lab), image=IMAGE))

    pod.stop("gate")
    assert gate.popen.wait() == 0
    assert {"allow", "deny"} <= {event["verdict"] for event in gate.lines()}
    arrived = len(lab.arrivals())
    pod.exec("sandbox", "curl", "-sS", "--noproxy", "*", f"http://{OUTSIDE}/", code=7)
    assert len(lab.arrivals()) == arrived


def test_the_chart_serves_a_claimed_sandbox_with_nothing_writable(podman, cluster, lab, work):
    cluster = cluster.in_new_namespace("chart", "restricted")
    postgres = lab.enter_context(closing(lab.router.call(Postgres)))
    (work / "policy.yaml").write_text(lab.setup["policy"])
    (work / "gatekeeper.env").write_text(
        f"GATEKEEPER_STORE={lab.router.call(postgres.new_database)}\n"
        f"GATEKEEPER_CONTROL_TOKEN={TOKEN}\nWITNESS_TOKEN={lab.setup['decoy']}\n"
    )
    for text in (
        documented("gatekeeper ca init --state-dir keys"),
        documented("kubectl create secret generic gatekeeper-keys"),
        documented("kubectl create secret generic gatekeeper-env"),
        documented("helm install").replace("YOURS", "gatekeeper"),
        documented("kubectl rollout restart"),
        documented("helm upgrade"),
    ):
        cluster.type(text, work)

    lab.router.ip(
        f"addr add {cluster.get('services', 'gatekeeper')['spec']['clusterIP']}/32 dev lo"
    )
    spec = cluster.get("deployments", "gatekeeper", "apps/v1")["spec"]["template"]["spec"]
    pod = Pod(podman, lab.router, spec, cluster)
    gate = pod.start("gate", *witnessed.gate_flags(lab)).says("gatekeeper: ready")
    container = pod.containers["gate"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    for probe in "startupProbe", "livenessProbe", "readinessProbe":
        page = container[probe]["httpGet"]
        url = f"http://{ROUTER}:{ports[page['port']]}{page['path']}"
        with lab.router.call(build_opener(ProxyHandler({})).open, url) as answer:
            assert answer.status == 200

    operator = {
        "PATH": f"{Path(sys.executable).parent}:{lab.router.env['PATH']}",
        "GATEKEEPER_CONTROL": f"{ROUTER}:{ports['control']}",
        "GATEKEEPER_CONTROL_TOKEN": TOKEN,
    }
    create = documented("gatekeeper sandbox create job-17 --policy default")
    lab.router.run("env", "-C", work, "bash", "-c", create, env=operator)
    for _ in "at first", "after a rotation":
        cluster.type(documented("kubectl create configmap gatekeeper-trust"), work)
    cluster.type(documented("jq '{apiVersion"), work)

    spec = claimed(cluster, "job-17")
    lab.box.resolv_conf.write_text(f"nameserver {spec['dnsConfig']['nameservers'][0]}\n")
    lab.router.nft(NETWORK_POLICY)
    pod_of_claim = Pod(podman, lab.box, spec, cluster)
    output = pod_of_claim.run("sandbox", *witnessed.verify(lab), image=IMAGE)
    witnessed.assert_sealed_and_brokered(output)
    pod.stop("gate")
    assert gate.popen.wait() == 0

    # With a claim, refresh tokens can be kept. The image has the libraries of every source.
    cluster.type(f"{documented('helm upgrade')} --set refreshTokens.claim=tokens", work)
    spec = cluster.get("deployments", "gatekeeper", "apps/v1")["spec"]["template"]["spec"]
    spec["containers"][0]["command"] = ["python3", "-c"]
    pod = Pod(podman, lab.router, spec, cluster)
    pod.run("gate", KEEP_A_REFRESH_TOKEN)
    assert len(list((pod.folder / "refresh-tokens").iterdir())) == 2  # The other is its lock.


def claimed(cluster, name):
    """The pod that agent-sandbox's controller would make for a claim, waiting for its command."""
    claim = cluster.get("sandboxclaims", name, AGENT_SANDBOX)["spec"]
    pool = cluster.get("sandboxwarmpools", claim["warmPoolRef"]["name"], AGENT_SANDBOX)["spec"]
    template = cluster.get("sandboxtemplates", pool["sandboxTemplateRef"]["name"], AGENT_SANDBOX)
    spec = template["spec"]["podTemplate"]["spec"]
    spec["containers"][0] |= {"env": claim["env"], "command": ["env"]}
    return spec
