"""Writes a first policy, for the registries that this machine installs from."""

from collections.abc import Callable, Mapping, Sequence

from gatekeeper.policy.errors import printable
from gatekeeper.policy.render import flow
from gatekeeper.review.registries import MANAGERS, Registry, find_registries
from gatekeeper.review.registry_settings import Machine

# It maps a registry to the `downloads` entry for its files, if those lie elsewhere.
type FindFileHosts = Callable[[Sequence[Registry]], Mapping[Registry, Registry]]

_HEAD = """\
# What the sandbox may reach. Everything else is refused.
#
#   gatekeeper policy test FILE
#   gatekeeper run --policy FILE -- COMMAND
#
# To find what is still missing, run an install that you trust with --observe and --audit-log,
# and give the log to `gatekeeper policy learn`.
version: 1

# Registries, for downloads only. One on a private address also needs private: [10.0.0.0/8].
include:"""
_MIDDLE = """
  # Also: anthropic, openai, gemini, huggingface, github-read, gitlab-read.
  # - github-read

allow:
  # - docs.python.org
  # - {host: api.github.com, methods: [GET], paths: [/repos/acme/**]}

# The sandbox gets a placeholder, and the gate swaps in the real value at these hosts alone.
secrets:
  # GITHUB_TOKEN: {from: "env:GITHUB_TOKEN", hosts: [api.github.com]}

tests:"""
_LAST_TESTS = ("  - deny: GET https://unlisted.example/", "  - deny: GET http://169.254.169.254/")


def initial_policy(
    machine: Machine, find_file_hosts: FindFileHosts | None = None
) -> tuple[str, list[str]]:
    """Returns the policy's text, and notes for the user."""
    registries, left_out, notes = find_registries(machine)
    file_hosts = find_file_hosts(registries) if find_file_hosts else {}
    lines = [_HEAD]
    tests: dict[str, None] = {}
    for manager in MANAGERS:
        own = [registry for registry in registries if registry.preset == manager.preset]
        own += [file_hosts[registry] for registry in own if registry in file_hosts]
        if own:
            lines.append(
                f"  # {manager.title}. May remain for `learn` to find: {manager.remaining}."
            )
        else:
            is_set = manager.preset in left_out
            why = "what is set here could not be copied" if is_set else "no registry is set here"
            lines.append(f"  # {manager.title}: {why}.")
            lines.append(f'  # - {{preset: {manager.preset}, url: "https://mirror.corp.example/"}}')
        for registry in own:
            url = registry.url
            lines.append(f"  - {flow(registry.include)}  # {printable(registry.origin)}")
            tests[f"  - allow: {flow(f'GET {url}/')}\n  - deny: {flow(f'PUT {url}/upload')}"] = None
    return "\n".join([*lines, _MIDDLE, *tests, *_LAST_TESTS, ""]), notes
