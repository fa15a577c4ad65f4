"""Methods and paths are judged as the origin might read them."""

import gzip

import pytest

from tests.exchange.driver import rule, secret

FORM = {"Content-Type": "application/x-www-form-urlencoded"}


@pytest.fixture
def limited(drive):
    hosts = ("https://api.test", "http://api.test")
    return drive(
        allow=[rule(host, methods=["GET", "POST"], paths=["/public/**"]) for host in hosts],
        deny=[rule(paths=["/public/payroll/**"])],
    )


def test_options_of_two_rules_do_not_combine(drive):
    driver = drive(allow=[rule(methods=["GET"]), rule(methods=["PUT"], paths=["/up"])])
    driver.send("PUT", "/elsewhere").assert_refused("method_not_allowed")
    driver.send("PUT", "/up").assert_allowed()


ESCAPES = [
    "/private",
    "/publicity",
    "/private?/public/a",
    "/public/../private",
    "/public/%2e%2e/private",
    "/public/.%2E/private",
    "/public/..;x/private",
    "/public/..%2fprivate",
    "/public/..%5cprivate",
    "/public/..\\private",
    "/private/../public/a",
    "/public/./payroll/a",
    "/public//payroll/a",
    "/public/%70ayroll/a",
    "/public/payroll;x/a",
    "/public/payroll%2fa",
]


@pytest.mark.parametrize("url", ["https://api.test", "http://api.test"])
@pytest.mark.parametrize("path", ESCAPES)
def test_a_path_passes_only_if_every_reading_does(limited, url, path):
    reason = "denied" if "ayroll" in path else "path_not_allowed"
    limited.send("GET", path, url=url).assert_refused(reason)
    limited.send("GET", "/public/a", url=url).assert_allowed()


@pytest.mark.parametrize(
    ("query", "headers", "body"),
    [
        ("", {"X-HTTP-Method-Override": "{}"}, ""),
        ("", {"X-HTTP-Method": "{}"}, ""),
        ("", {"X-Method-Override": "{}"}, ""),
        ("?_method={}", {}, ""),
        ("?_method=GET&%5fmethod={}", {}, ""),
        ("", FORM, "a=1&_method={}"),
        (
            "",
            {"Content-Type": "multipart/form-data; boundary=b"},
            '--b\r\nContent-Disposition: form-data; name="_method"\r\n\r\n{}\r\n--b--\r\n',
        ),
    ],
    ids=["override", "http-method", "method-override", "query", "repeated", "form", "multipart"],
)
def test_a_method_override_must_pass_too(limited, query, headers, body):
    def post(method):
        fields = {name: value.format(method) for name, value in headers.items()}
        target = "/public/a" + query.format(method)
        return limited.send("POST", target, fields, body.format(method).encode())

    post("delete").assert_refused("method_not_allowed")
    assert post("GET").assert_allowed().body == body.format("GET").encode()


def test_an_override_does_not_excuse_the_method_on_the_wire(limited):
    result = limited.send("DELETE", "/public/a", {"X-HTTP-Method-Override": "GET"})
    result.assert_refused("method_not_allowed")


@pytest.mark.parametrize("name", ["X-Original-URL", "x_rewrite_url"])
def test_a_header_that_replaces_the_path_is_refused_where_paths_matter(drive, name):
    header = {name: "/private"}
    for sections in (
        {"allow": [rule(paths=["/public/**"])]},
        {"allow": [rule()], "deny": [rule(paths=["/private"])]},
        {"allow": [rule()], "secrets": {"API_KEY": secret(paths=["/public/**"])}},
    ):
        refused = drive(**sections).send("GET", "/public/a", header)
        assert (refused.reply.reason, refused.upstream) == ("bad_request", None)
        drive(**sections).send("GET", "/public/a").assert_allowed()
    drive(allow=[rule(methods=["GET"])]).send("GET", "/public/a", header).assert_allowed()


def test_a_compressed_form_is_refused(limited):
    headers = FORM | {"Content-Encoding": "gzip"}
    result = limited.send("POST", "/public/a", headers, gzip.compress(b"_method=PUT"))
    result.assert_refused("body_unreadable")
    limited.send("POST", "/public/a", FORM, b"a=1").assert_allowed()


def part(head, content=b"x"):
    return b"--aBoundary\r\nContent-Disposition: form-data; %b\r\n\r\n%b\r\n" % (head, content)


PARTS, END = "multipart/form-data; boundary=aBoundary", b"--aBoundary--"


URL, JSON = FORM["Content-Type"], "application/json"


UNREADABLE = {
    "a second name": (PARTS, part(b"name=a; name*=utf-8''_method") + END, part(b"name=a") + END),
    "a folded name": (PARTS, part(b"x=y\r\n ;name=a") + END, part(b"x=y; name=a") + END),
    "an inner boundary": (PARTS, part(b"name=a", b"x--aBoundary") + END, part(b"name=a") + END),
    "a name that ends early": (PARTS, part(b"name=_method/x") + END, part(b"name=a.x") + END),
    "a Unicode space": (PARTS, part("name\u2028=_method".encode()) + END, part(b"name=a") + END),
    "too many parts": (PARTS, part(b"name=a") * 10_001 + END, part(b"name=a") * 10_000 + END),
    "too many fields": (URL, b"a=&" * 10_001, b"a=&" * 10_000),
    "a long head": (PARTS, part(b"name=" + b"a" * 8192) + END, part(b"name=" + b"a" * 8100) + END),
    "too many percents": (URL, b"a=" + b"%" * 100_001, b"a=" + b"%" * 100_000),
    "too wide": (JSON, b'{%b"a":1}' % (b'"b":1,' * 10_000), b'{%b"a":1}' % (b'"b":1,' * 9_999)),
    "too deep": (JSON, b'[[[[[{"a": 1}]]]]]', b'[[[[{"a": 1}]]]]'),
    "NaN": (JSON, b'{"a": NaN}', b'{"a": null}'),
}


@pytest.mark.parametrize(("kind", "refused", "twin"), UNREADABLE.values(), ids=UNREADABLE)
def test_a_held_body_that_cannot_be_judged_does_not_leave(drive, kind, refused, twin):
    secrets = {"API_KEY": secret(**{"in": "json:token"})} if "json" in kind else {}
    driver = drive(allow=[rule(methods=["POST"])], secrets=secrets)
    driver.send("POST", "/", {"Content-Type": kind}, refused).assert_refused("body_unreadable")
    assert driver.send("POST", "/", {"Content-Type": kind}, twin).assert_allowed().body == twin
