"""The options that name a policy, for every command that reads one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from gatekeeper.cli.options import Texts, bad_input, option, pairs, refusing
from gatekeeper.policy import Policy, PolicyError, compose
from gatekeeper.policy.loading.loader import Read, read_file

PolicyFile = Annotated[Path | None, option("policy", "FILE", "The policy file.")]
Params = Annotated[Texts, option("param", "NAME=VALUE", "A parameter of the policy.")]


@dataclass(frozen=True)
class PolicyOptions:
    policy: PolicyFile = None
    param: Params = None
    allow: Annotated[Texts, option("allow", "HOST", "Allow a host, without a file.")] = None
    secret: Annotated[
        Texts, option("secret", "NAME@HOST", "Broker the variable NAME at HOST, without a file.")
    ] = None

    def read(self, read: Read = read_file) -> Policy:
        """Raises PolicyError instead of exiting, so that a reload can keep the old policy."""
        if self.policy is None and not self.allow and not self.secret:
            bad_input("name a policy with --policy FILE, or hosts with --allow HOST")
        params = pairs(self.param, "--param")
        return compose(self.policy, params, self.allow or (), self.secret or (), read)

    def load(self) -> Policy:
        with refusing(PolicyError):
            return self.read()
