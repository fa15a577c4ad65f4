"""What the API says about a sandbox, and what it hands out for one."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

from gatekeeper.broker.placeholders import placeholder
from gatekeeper.control import checks
from gatekeeper.control.keys import StoreKey
from gatekeeper.control.messages import Create, Grant, Sandbox, Update
from gatekeeper.control.records import Address, Rejected, SandboxRecord
from gatekeeper.environment import ExportError, GateAddress, login_files, variables
from gatekeeper.environment.trust import BUNDLE, trust_files
from gatekeeper.net.rotation import Follower
from gatekeeper.policy import Policy

_trust_files = lru_cache(1)(trust_files)


def _description(record: SandboxRecord) -> dict[str, Any]:
    spec = record.spec
    return {
        "name": record.name,
        "uid": record.uid,
        "policy": spec.terms.policy,
        "params": dict(spec.terms.params),
        "allow": list(spec.terms.allow),
        "deny": list(spec.terms.deny),
        "labels": spec.labels,
        "sources": list(spec.sources),
        "values": sorted(record.values),
        "quota": spec.quota,
        "created": datetime.fromtimestamp(spec.created, UTC),
        "expires": datetime.fromtimestamp(record.expires, UTC),
        "suspended": record.suspended_by is not None,
    }


def describe(record: SandboxRecord) -> Sandbox:
    return Sandbox(**_description(record))


@dataclass(frozen=True)
class Grants:
    key: StoreKey
    placeholder_key: bytes
    ca: Follower
    extra_roots: Path | None
    # Sandboxes reach --listen and --listen-tls at these addresses.
    plain: Address | None
    tls: Address | None

    def trust_files(self) -> dict[str, bytes]:
        try:
            return _trust_files(self.ca.current().trusted, self.extra_roots)
        except ExportError as error:
            raise Rejected(str(error)) from None

    def grant(self, record: SandboxRecord, policy: Policy, call: Create | Update) -> Grant:
        tls = call.tls or not self.plain
        gate = self.tls if tls else self.plain
        if gate is None:
            raise Rejected("this gateway has no TLS port. Start it with --listen-tls.")
        folder = PurePosixPath(checks.line(call.trust_dir, "trust_dir"))
        if not folder.is_absolute():
            raise Rejected("trust_dir is the absolute path at which the sandbox sees the files")
        token = self.key.token(record.uid)
        proxy = GateAddress(*gate, record.name, token, tls)
        placeholders = {
            name: placeholder(self.placeholder_key, record.uid, secret)
            for name, secret in policy.secrets.items()
        }
        try:
            env = variables(policy, placeholders, proxy, folder)
            files = {
                name: data.decode() for name, data in login_files(policy, placeholders).items()
            }
        except ExportError as error:
            raise Rejected(str(error)) from None
        ca = self.trust_files()[BUNDLE].decode()
        return Grant(
            **_description(record), token=token, proxy=proxy.url, env=env, ca=ca, files=files
        )
