import pytest

from gatekeeper.policy import loads
from gatekeeper.review.diff import diff
from gatekeeper.review.samples import TooComplex


def changes(old, new):
    return [(c.kind, *map(str, c.examples)) for c in diff(loads(old), loads(new))]


def with_secret(**keys):
    keys = {"from": "env:K", "hosts": "a.test", **keys}
    written = ", ".join(f"{key}: {value}" for key, value in keys.items())
    return f"allow: [a.test, b.test]\nsecrets: {{K: {{{written}}}}}"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("allow: .a.test", "allow: [a.test, '*.a.test', b.a.test]"),
        ("allow: a.test:80-90", "allow: [a.test:80-84, {host: a.test, ports: [85, 86-90]}]"),
        ("allow: 8.8.8.0/24", "allow: [8.8.8.0/25, 8.8.8.128/25]"),
        ("allow: {host: a.test, paths: /a/**}", "allow: {host: a.test, paths: [/a, /a/*/**]}"),
        ("allow: a.test", "{allow: [a.test, b.test], deny: [b.test, c.test]}"),
        (
            "{allow: a.test, deny: {host: a.test, paths: /X/}}",
            "{allow: a.test, deny: {host: '*', paths: /x}}",
        ),
        (with_secret(), with_secret(prefix="sk-")),
    ],
)
def test_another_way_to_say_the_same_is_no_difference(old, new):
    assert changes(old, new) == changes(new, old) == []


@pytest.mark.parametrize(
    ("old", "new", "kind", "example"),
    [
        ("allow: '*.a.test'", "allow: .a.test", "allowed", "GET https://a.test/"),
        ("allow: x.a.test", "allow: '*.a.test'", "allowed", "GET https://y.a.test/"),
        ("allow: .example", "allow: '*'", "allowed", "GET https://x.example1/"),
        ("allow: a.test:80-90", "allow: a.test:80-91", "allowed", "GET https://a.test:91/"),
        ("", "allow: tcp://a.test:22", "allowed", "tcp://a.test:22"),
        (
            "allow: {host: a.test, methods: GET}",
            "allow: {host: a.test, methods: GET, websocket: true}",
            "allowed",
            "GET wss://a.test/",
        ),
        (
            "allow: {host: a.test, paths: /a/b}",
            "allow: {host: a.test, paths: /a%2fb}",
            "allowed",
            "GET https://a.test/a%2Fb",
        ),
        (
            "{allow: {host: a.test, paths: /*.zip}, deny: {host: a.test, paths: /KEY*}}",
            "allow: {host: a.test, paths: /*.zip}",
            "allowed",
            "GET https://a.test/key.zip",
        ),
        (
            "allow: a.test",
            "allow: {host: a.test, private: 10.0.0.0/8}",
            "allowed",
            "GET https://a.test/ at 10.0.0.1",
        ),
        (
            "allow: a.test",
            "allow: {host: a.test, tls: passthrough}",
            "uninspected",
            "GET https://a.test/",
        ),
        (
            "allow: {host: a.test, tls: passthrough}",
            "allow: {host: a.test, tls: passthrough, ech: true}",
            "ech_added",
            "GET https://a.test/",
        ),
        ("allow: a.test", "allow: {host: a.test, dns: TXT}", "dns_added", "https://a.test"),
        (with_secret(methods="GET"), with_secret(), "secret_added", "POST https://a.test/"),
        (
            with_secret(),
            with_secret(**{"from": "env:ADMIN"}),
            "source_changed",
            "GET https://a.test/",
        ),
        (with_secret(), with_secret(inject="{header: A}"), "position_added", "GET https://a.test/"),
    ],
)
def test_a_widening_comes_with_an_example(old, new, kind, example):
    assert changes(old, new) == [(kind, example)]
    assert diff(loads(old), loads(new))[0].widens
    # Without the injection, a client's own key in that header would get through.
    *watching, back = diff(loads(new), loads(old))
    assert [change.kind for change in watching] == ["unwatched"] * ("inject" in new)
    assert back.widens == (kind == "source_changed")


def test_unbinding_a_secret_opens_its_host_to_other_credentials():
    assert changes(with_secret(hosts="[a.test, b.test]"), with_secret()) == [
        ("allowed", "GET https://b.test/ with a foreign credential"),
        ("secret_removed", "GET https://b.test/"),
    ]


def test_each_new_path_of_a_rule_has_its_example():
    old, new = (
        "allow: {host: a.test, paths: " + paths + "}" for paths in ("/a", "[/a, /b, /c/**]")
    )
    assert changes(old, new) == [("allowed", "GET https://a.test/b", "GET https://a.test/c")]


def test_a_denied_range_is_one_change_however_many_names_it_bears_on():
    names = "allow: [a.test, b.test, c.test]\n"
    assert changes(names, names + "deny: [8.8.8.0/24, 9.9.9.9]") == [
        ("refused", "GET https://a.test/ at 8.8.8.1"),
        ("refused", "GET https://a.test/ at 9.9.9.9"),
    ]


def test_a_list_of_denies_at_any_depth_does_not_multiply():
    denied = ", ".join(f"/**/secret{n}/**" for n in range(30))
    ((kind, *examples),) = changes(
        "allow: a.test", f"allow: a.test\ndeny: {{host: a.test, paths: [{denied}]}}"
    )
    assert kind == "refused"
    assert {f"GET https://a.test/secret{n}" for n in range(30)} <= set(examples)


def test_patterns_past_the_limit_give_no_verdict(monkeypatch):
    monkeypatch.setattr("gatekeeper.review.samples.MAX_STATES", 500)
    with pytest.raises(TooComplex, match=r"a\.test"):
        changes("", "allow: {host: a.test, paths: /**/a" + "/*" * 30 + "}")


def test_one_edit_is_found_among_two_thousand_rules():
    old = "allow:\n" + "".join(
        f"  - {{host: h{n % 40}.test, paths: /r{n}/**}}\n" for n in range(2000)
    )
    assert changes(old, old.replace("/r777/**", "/r777/a")) == [
        ("refused", "GET https://h17.test/r777")
    ]


@pytest.mark.parametrize(("header", "widens"), [("X-Tenant-Key", True), ("Authorization", False)])
def test_dropping_a_position_widens_if_only_it_kept_other_credentials_out(header, widens):
    def declaring(*places):
        secret = f"{{from: api, hosts: a.test, in: [{', '.join(places)}]}}"
        return loads(f"{{allow: a.test, secrets: {{K: {secret}}}}}")

    changes = diff(declaring(f"header:{header}", "header:X-U"), declaring("header:X-U"))
    assert [change.kind for change in changes if change.widens] == ["unwatched"] * widens
