"""Names, paths and policy files."""

import posixpath
import socket
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import unquote, urljoin, urlsplit

from fuzz.pieces import POLICY, SANDBOX, Target
from gatekeeper.policy import (
    BadName,
    PolicyError,
    format_authority,
    is_address,
    loads,
    normalise_host,
    parse_authority,
    paths,
)
from gatekeeper.policy.errors import Invalid


def names(data):
    text = data.decode(errors="surrogateescape")
    for read in (normalise_host, lambda text: parse_authority(text, 443)[0]):
        try:
            host = read(text)
        except BadName:
            continue
        assert host.isascii() and normalise_host(host) == host
        assert parse_authority(format_authority(host, 1), None) == (host, 1)
        assert urlsplit(f"//{format_authority(host, 1)}/").hostname == host
        if is_address(host):
            assert str(ip_address(host)) == host
        else:
            with suppress(OSError):
                raise AssertionError(f"the C library reads {host} as {socket.inet_aton(host)}")


def path_readings(data):
    path = "/" + data.decode("ascii", errors="ignore")
    if SANDBOX.policy.site("https", "api.test", 443).decide(("GET",), path).allowed:
        # The standard library stands for two kinds of origin.
        served = [posixpath.normpath(unquote(path))]
        if path.isprintable() and " " not in path:
            served.append(unquote(urlsplit(urljoin("https://api.test/", path)).path))
        for reading in served:
            assert f"{reading}/".startswith("/open/"), reading
            assert not f"{reading}/".lower().startswith("/open/private/"), reading
    if found := paths.readings(path):
        offered = paths.narrowest_patterns(path)
        assert not offered or paths.PathIndex([(1, offered)]).match_all(found), offered
    with suppress(Invalid):
        pattern = paths.parse_pattern(path)
        try:
            assert paths.parse_pattern(pattern) == pattern
        except Invalid as error:
            raise AssertionError(pattern) from error


def policies(data):
    text = data.decode(errors="surrogateescape")
    try:
        policy = loads(text)
    except PolicyError as error:
        assert error.problems and str(error)
        return
    assert loads(text + "\n").digest == policy.digest or "|" in text or ">" in text
    for scheme in ("https", "http", "tcp"):
        site = policy.site(scheme, "api.test", 443)
        assert site.address_denial("169.254.169.254", site.decision)
        assert policy.allow or not site.decision.allowed
        assert scheme == "https" or not site.secrets
        site.decide(("POST",), "/a/../b")


RICH_POLICY = b"""
version: 1
include: [anthropic, {preset: python-index, url: "https://mirror.test/simple"}]
allow:
  - &a {host: "*.docs.test", ports: [443, 8000-8100], private: [10.0.0.0/8], http2: true}
  - tcp://198.51.100.0/24:22
  - {host: _db._tcp.test, dns: [SRV]}
  - {host: git.test, git: {repos: [a/b], push: [refs/heads/**]}}
  - {host: q.test, paths: [/graphql], graphql: {queries: [viewer]}}
  - {host: m.test, mcp: {tools: [read]}}
deny:
  - {host: .ads.test, except: [ok.ads.test], reason: No.}
secrets:
  A: {from: "file:/a", hosts: [q.test], aliases: [B], prefix: a_, length: 40, methods: [GET]}
  C: {from: env:C, hosts: [m.test], inject: {header: X-C, value: "Bearer {secret}"}}
tests:
  - {allow: "GET https://q.test/", secret: A}
  - deny: DELETE https://x.test/
"""
TARGETS = {
    "names": Target(names, [b"Api.Test.:443", b"[::ffff:1.2.3.4]:1", b"0x7f.1", "bü.ch".encode()]),
    "paths": Target(
        path_readings,
        [b"open/a/../b;x//", b"open/%2e%2f%252e\\private/", b"open/**/a*b", b"open/a/private"],
        longest=40,
    ),
    "policies": Target(policies, [POLICY.encode(), RICH_POLICY, b"params: [a]\nallow: ['${a}']"]),
}
