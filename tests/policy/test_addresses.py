"""Address verdicts are pure functions: nothing here opens a socket."""

from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gatekeeper.policy import loads, parse_request
from gatekeeper.policy.addresses import NON_PUBLIC, classify


def verdict(policy, address, request="https://api.test/"):
    return loads(policy).decide(parse_request(request)._replace(address=address)).reason


def carriers(ipv4):
    """The IPv6 addresses that lead to an IPv4 one."""
    number = int(ip_address(ipv4))
    return [
        *(prefix + ipv4 for prefix in ("::ffff:", "64:ff9b::", "::", "::ffff:0:", "64:ff9b:1::")),
        f"2600::5efe:{ipv4}",
        str(ip_address(0x2002 << 112 | number << 80)),
        str(ip_address(0x2001 << 112 | 0x08080808 << 64 | number ^ 0xFFFFFFFF)),
    ]


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "10.1.2.3", "172.31.255.255", "192.168.0.1", "169.254.1.1", "100.64.0.1"),
        *("198.18.0.1", "240.0.0.1", "::1", "fd12::1", "fe80::1", "fe80::1%eth0", "fec0::1"),
        *carriers("10.1.2.3"),
    ],
)
def test_an_allowed_name_may_not_lead_to_a_non_public_address(address):
    assert verdict("allow: [api.test]", address) == "private_address"


@pytest.mark.parametrize(
    "address", ["8.8.8.8", "172.32.0.0", "100.128.0.0", "2600::1", "64:ff9b::8.8.8.8"]
)
def test_a_public_address_needs_no_grant(address):
    assert verdict("allow: [api.test]", address) == "allowed"


@pytest.mark.parametrize(
    "address",
    [
        *("169.254.169.254", "169.254.170.2", "100.100.100.200", "168.63.129.16", "fd00:ec2::254"),
        *("0.0.0.0", "::", "224.0.0.1", "ff02::1", "255.255.255.255"),
        *carriers("169.254.169.254"),
    ],
)
def test_no_rule_grants_a_metadata_address(address):
    widest = "allow: [{host: api.test, private: [0.0.0.0/0, '::/0']}, 0.0.0.0/0, '::/0']"
    assert verdict(widest, address) == "forbidden_address"
    assert verdict(widest, "169.254.1.1") == "allowed"
    literal = loads(widest).site("https", classify(address).spellings[0], 443).decision
    assert (literal.reason, literal.fix) == ("forbidden_address", None)


def test_a_grant_is_for_one_name_port_and_range():
    policy = "allow: [{host: api.test, private: 10.20.0.0/16}, api.test:8443, b.test]"
    assert verdict(policy, "10.20.3.4") == verdict(policy, "64:ff9b::10.20.3.4") == "allowed"
    assert verdict(policy, "10.21.0.0") == "private_address"
    assert verdict(policy, "10.20.3.4", "api.test:8443") == "private_address"
    assert verdict(policy, "10.20.3.4", "b.test") == "private_address"


def test_a_grant_does_not_lend_itself_to_another_rules_requests():
    policy = """allow:
      - {host: api.test, methods: GET, private: 10.0.0.0/8}
      - {host: api.test, methods: POST}"""
    assert verdict(policy, "10.0.0.1") == "allowed"
    assert verdict(policy, "10.0.0.1", "POST api.test") == "private_address"


def test_a_rule_for_an_address_grants_it_at_its_scheme_and_port_unless_it_limits_requests():
    assert verdict("allow: [api.test, 10.0.0.0/8]", "10.0.0.1") == "allowed"
    for rule in ("10.0.0.0/8:444", "tcp://10.0.0.0/8:443", "{host: 10.0.0.0/8, methods: GET}"):
        assert verdict(f"allow: [api.test, {rule}]", "10.0.0.1") == "private_address"
    assert verdict("allow: [{host: 10.0.0.0/8, methods: GET}]", None, "10.0.0.1") == "allowed"


@pytest.mark.parametrize("address", ["8.8.8.8", *carriers("8.8.8.8")])
def test_a_denied_range_applies_to_what_a_name_resolves_to(address):
    policy = "{allow: [{host: api.test, private: '::/0'}], deny: [8.8.8.0/24]}"
    assert verdict(policy, address) == "denied_address"
    assert verdict(policy, "8.8.9.8") == "allowed"


def test_a_name_cannot_get_round_a_path_deny_on_its_address():
    policy = "{allow: [api.test, 8.8.8.8], deny: [{host: 8.8.8.8, paths: /admin}]}"
    assert verdict(policy, "8.8.8.8", "api.test/admin") == "denied_address"
    assert verdict(policy, None, "8.8.8.8/admin") == "denied"
    assert verdict(policy, None, "8.8.8.8/other") == "allowed"


def test_the_guard_holds_for_a_refusal_that_is_being_observed():
    site = loads("").site("https", "other.test", 443)
    assert site.address_denial("8.8.8.8", site.decision) is None
    assert site.address_denial("10.0.0.1", site.decision).reason == "private_address"


def test_the_fix_for_a_private_address_keeps_the_rules_limits():
    request = parse_request("api.test/a")._replace(address="fd12::1")
    fix = loads("allow: [{host: api.test, methods: GET}]").decide(request).fix
    assert verdict(f"allow: [{fix}]", "fd12::1") == "allowed"
    assert verdict(f"allow: [{fix}]", "fd12::1", "POST api.test") == "method_not_allowed"


@given(st.ip_addresses(v=4) | st.sampled_from([n[end] for n in NON_PUBLIC[:14] for end in (0, -1)]))
def test_classes_agree_with_a_scan_of_the_table(address):
    assert bool(classify(str(address)).non_public) == any(address in each for each in NON_PUBLIC)
