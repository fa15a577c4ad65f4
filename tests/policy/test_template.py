"""A policy made from a template is the one that a whole load gives, at less cost."""

import pytest

from gatekeeper.policy import Policy, PolicyError, load, loads
from gatekeeper.policy.loading import loader
from gatekeeper.policy.loading.template import Template
from gatekeeper.policy.variant import extend

SHARED = "allow: [shared.test, '*.wide.test', 'tcp://10.0.0.0/24:22']\n"
TEXT = """
params: [repo, host, db]
include: [./shared.yaml, {file: ./part.yaml, name: "${host}"}, {file: ./part.yaml, name: a.test}]
secrets:
  FIXED: {from: "env:A", hosts: [api.test]}
  OWN: {from: "env:B", hosts: [git.test], paths: ["/${repo}/**"]}
allow:
  - api.test
  - {host: git.test, paths: ["/${repo}/**"]}
  - {host: git.test, methods: [GET], paths: ["/public/**"]}
  - "tcp://${db}:443"
  - last.test
deny:
  - {host: "*.wide.test", except: ["${db}.wide.test"]}
  - {host: "${host}", paths: [/admin]}
  - {host: shared.test, methods: [POST]}
"""
VALUES = [
    {"repo": repo, "host": host, "db": db}
    for repo in ("acme/a", "acme/b", None)
    for host in ("one.test", "a.test", "shared.test", "x.wide.test", "*")
    for db in ("db", "x", "api.test", "shared.test", "one.test")
]
HOSTS = ["api.test", "git.test", "last.test", "db.wide.test", "x.wide.test", "10.0.0.1", "db", "x"]
HOSTS += ["one.test", "a.test", "shared.test"]


@pytest.fixture
def file(tmp_path):
    (tmp_path / "shared.yaml").write_text(SHARED)
    (tmp_path / "part.yaml").write_text("params: [name]\nallow: ['${name}', part.test]\n")
    (tmp_path / "policy.yaml").write_text(TEXT)
    return tmp_path / "policy.yaml"


def meaning(policy):
    rules = {host: [[r.where for r in side] for side in policy.rules_for(host)] for host in HOSTS}
    return policy.allow, policy.deny, dict(policy.secrets), policy.digest, policy.tcp_names, rules


def outcome(loading, *args, **options):
    try:
        return meaning(loading(*args, **options))
    except PolicyError as error:
        return str(error)


@pytest.mark.parametrize("order", [1, -1])
def test_every_value_gives_what_a_whole_load_gives(file, order):
    template, made = Template(file, loader.read_file), []

    def instance(params):
        made.append((policy := template.load(params).policy, meaning(policy)))
        return policy

    for params in VALUES[::order]:
        assert outcome(instance, params) == outcome(load, file, params, untrusted=True), params
    assert 10 < len(made) < len(VALUES)
    assert all(meaning(policy) == then for policy, then in made)  # None has changed another.


def test_added_rules_share_the_index_too(file):
    template = Template(file, loader.read_file)
    _, base = (template.load(params).policy for params in VALUES[:2])
    added = loads("allow: [x, db, a, b, c, d, e, f, g]\ndeny: [last.test]")
    parts = base.allow + added.allow, base.deny + added.deny, base.secrets.values()
    assert meaning(extend(base, added)) == meaning(Policy(*parts))
    assert meaning(Policy(base.allow, base.deny, parts[2], like=base)) == meaning(base)


def test_only_the_rules_with_a_param_are_read_again(file, monkeypatch):
    template, read, real = Template(file, loader.read_file), [], loader.read_allow
    template.load(VALUES[0])
    monkeypatch.setattr(loader, "parse", None)
    monkeypatch.setattr(loader, "read_allow", lambda *args: read.append(1) or real(*args))
    assert len(template.load(VALUES[1]).own_allow) == len(read) == 4
