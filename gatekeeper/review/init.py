"""Writes a first policy, for the registries that this machine installs from."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from urllib.parse import unquote

from gatekeeper.policy.errors import Invalid, PolicyError, printable
from gatekeeper.policy.loading.loader import loads
from gatekeeper.policy.render import flow
from gatekeeper.policy.targets import DEFAULT_PORT, Target, parse_target
from gatekeeper.policy.tokens import looks_like_token
from gatekeeper.review import registry_settings as settings
from gatekeeper.review.registry_settings import Machine, RegistryUrls


class _Manager(NamedTuple):
    preset: str
    title: str
    find: Callable[[Machine], RegistryUrls]
    remaining: str  # This describes the other hosts that it may need.


_MANAGERS = (
    _Manager("python-index", "pip and uv", settings.python_indexes, "the host of the wheels"),
    _Manager("npm", "npm", settings.npm_registries, "hosts that install scripts download from"),
    _Manager("cargo", "Cargo", settings.cargo_registries, 'the "dl" host in its config.json'),
    _Manager("go", "Go", settings.go_proxies, "the checksum database, and storage for large zips"),
    _Manager("maven", "Maven", settings.maven_repositories, "repositories that a POM adds"),
    _Manager("apt", "apt", settings.apt_archives, "mirrors that an archive redirects to"),
)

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

_URL = re.compile(r"(https?)://(?:([^/?#]*)@)?([^/?#]*)([^?#]*)(.*)", re.IGNORECASE)
_SEGMENT = re.compile(r"[\w .+~@-]*", re.ASCII)


class _TokenInPath(Exception):
    """A URL's path seems to hold a token. The exception's text is the URL before the token."""


def initial_policy(machine: Machine) -> tuple[str, list[str]]:
    """Returns the policy's text, and notes for the user."""
    # The readers run in parallel, because asking a tool for its default takes a while.
    with ThreadPoolExecutor(len(_MANAGERS)) as pool:
        found = list(pool.map(lambda manager: list(manager.find(machine)), _MANAGERS))
    lines, notes = [_HEAD], []
    tests: dict[str, None] = {}
    for manager, urls in zip(_MANAGERS, found, strict=True):
        includes: dict[str, str] = {}
        for written, origin in urls:
            try:
                url, note = _without_credentials(written)
                include = _include(manager.preset, url)
            except _TokenInPath as start:
                # A rule for the part before the token could cover every tenant of that host.
                notes.append(
                    f"A URL in {origin} may have a token after {start}/: left out. Include "
                    f"{{preset: {manager.preset}, url: URL}} yourself, with a param for any token."
                )
                continue
            except (Invalid, PolicyError):
                notes.append(f"{origin} has a source that is not a plain HTTP(S) URL: left out.")
                continue
            notes += [f"A URL in {origin} {note}."] if note else []
            includes.setdefault(include, origin)
            tests[f"  - allow: {flow(f'GET {url}/')}\n  - deny: {flow(f'PUT {url}/upload')}"] = None
        if includes:
            lines.append(
                f"  # {manager.title}. May remain for `learn` to find: {manager.remaining}."
            )
            lines += [f"  - {line}  # {printable(origin)}" for line, origin in includes.items()]
        else:
            why = "what is set here could not be copied" if urls else "no registry is set here"
            lines.append(f"  # {manager.title}: {why}.")
            lines.append(f'  # - {{preset: {manager.preset}, url: "https://mirror.corp.example/"}}')
    notes += [f"Could not use {what}." for what in sorted(machine.unread)]
    text = "\n".join([*lines, _MIDDLE, *tests, *_LAST_TESTS, ""])
    return text, list(dict.fromkeys(notes))


def _include(preset: str, url: str) -> str:
    fields: dict[str, object] = {"preset": preset, "url": url}
    if parse_target(url).host.name == "localhost":
        fields["private"] = ["127.0.0.0/8", "::1"]
    loads(f"include: [{flow(fields)}]")
    return flow(fields)


def _without_credentials(written: str) -> tuple[str, str]:
    match = _URL.fullmatch(written)
    if match is None:
        raise Invalid("not a URL")
    scheme, user, authority, path, rest = match.groups()
    # With a "/" in a password, what looks like the host is the user's name.
    if "@" in rest or ("@" in path and (user or ":" in authority or "." not in authority)):
        raise Invalid("not a URL")
    _, host, ports, _ = parse_target(authority)
    port = DEFAULT_PORT[scheme.lower()]
    url = str(Target("https" if port == 443 else "http", host, ports or ((port, port),)))
    note = "holds credentials, which were not copied: declare a secret" if user or rest else ""
    for segment in filter(None, path.split("/")):
        if not _SEGMENT.fullmatch(plain := unquote(segment)) or looks_like_token(plain):
            raise _TokenInPath(url)
        url += f"/{segment}"
    return url, note
