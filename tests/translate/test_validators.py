"""Exports, judged by the vendors' own validators. scripts/install-vendors installs them."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from gatekeeper.policy import loads
from gatekeeper.translate.exporter import export_policy
from gatekeeper.translate.table import DIALECTS

TOOLS = Path(__file__).parents[2] / ".tools"
POLICY = """
allow:
  - a.com
  - .b.com
  - "*.c.com"
  - "*.org"
  - bücher.example
  - _srv.a.com
  - intranet
  - d.com:8443
  - {host: e.com, methods: [GET], paths: [/v1/**, /a/*/b, /x%2Fy]}
  - {host: f.com, tls: passthrough}
  - tcp://93.184.0.0/16:1-65535
  - tcp://93.184.1.1:22
  - tcp://93.185.0.0/24:8000-8100
  - "tcp://[2606:2800::1]:22"
deny:
  - {host: "*.ads.c.com", except: [ok.ads.c.com]}
  - 93.184.7.0/24
secrets:
  KEY: {from: "env:KEY", hosts: [a.com], inject: {header: X-Key}}
"""
# One that each validator has to turn down, or its silence would prove nothing.
BROKEN = {
    "e2b": '{"network": {"allow_out": []}}',
    "vercel": '{"allow": {"a.com": [{}]}}',
    "daytona": '{"allow_cidrs": ["8.8.8.0/24"]}',
    "modal": "outbound_policy = modal.OutboundPolicy(routes=[])",
    "sprites": '{"rules": [{"host": "a.com"}]}',
    "microsandbox": '{"default_egress": "block", "rules": []}',
    "runloop": '{"name": "p", "allow_all": "no"}',
    "kubernetes": "spec: {networkPolicy: {egress: [{to: [{ipBlock: {range: x}}]}]}}",
    "sandbox-runtime": '{"network": {"allowedDomains": ["*"], "deniedDomains": []}}',
}
NODE = """
import { readFileSync } from "node:fs";
import { SandboxRuntimeConfigSchema } from "@anthropic-ai/sandbox-runtime";
import { NetworkPolicyRequestValidator } from "./node_modules/@vercel/sandbox/dist/api-client/validators.js";
const schemas = { "sandbox-runtime": SandboxRuntimeConfigSchema, vercel: NetworkPolicyRequestValidator };
const errors = Object.entries(JSON.parse(readFileSync(0, "utf8"))).map(([name, texts]) =>
  [name, texts.map((text) => schemas[name].safeParse(JSON.parse(text)).error?.message ?? null)]);
console.log(JSON.stringify(Object.fromEntries(errors)));
"""  # noqa: E501
PYTHON = [TOOLS / "vendors/bin/python", "-I", Path(__file__).with_name("vendor_validators.py")]


@pytest.mark.parametrize(
    ("folder", "command", "dialects"),
    [
        ("vendors", PYTHON, [name for name in BROKEN if name != "sandbox-runtime"]),
        (
            "vendors-node",
            ["node", "--input-type=module", "-e", NODE],
            ["sandbox-runtime", "vercel"],
        ),
    ],
    ids=["python", "node"],
)
def test_exports_pass_the_vendors_validators(folder, command, dialects):
    if not (TOOLS / folder).is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("run scripts/install-vendors")
    files = {
        name: [BROKEN[name]]
        + [
            export_policy(DIALECTS[name], loads(policy), widen=widen).text
            for policy in (POLICY, "version: 1", "allow: ['*']")
            for widen in (False, True)
        ]
        for name in dialects
    }
    answer = subprocess.run(
        command, input=json.dumps(files), cwd=TOOLS / folder, capture_output=True, text=True
    )
    assert answer.returncode == 0, answer.stderr
    for name in dialects:
        broken, *errors = json.loads(answer.stdout)[name]
        assert broken, name
        assert errors == [None] * 6, name
