import json
import posixpath
import re
from urllib.parse import unquote, urljoin

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gatekeeper.policy import loads
from gatekeeper.policy.paths import MAX_READING_CHARS, PathIndex, readings
from tests.policy import naive_policy as naive


def site(allow="/**", deny=None):
    denies = [{"host": "a.test", "paths": deny}] if deny else []
    document = {"allow": [{"host": "a.test", "paths": allow}], "deny": denies}
    return loads(json.dumps(document)).site("https", "a.test", 443)


def passes(site, path):
    return site.decide(("GET",), path).allowed


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        ("/v1/models", "/v1/models /v1/%6dodels", "/v1/models/ /v1/models/x /V1/models *"),
        ("/v1/*.json", "/v1/a.json /v1/.json", "/v1/a/b.json /v1/a%2fb.json /v1/a.jsonx"),
        ("/repos/acme/**", "/repos/acme /repos/acme/ /repos/acme/a/b", "/repos/acme-corp /repos"),
        ("/a/**/z", "/a/z /a/b/c/z /a/z/z", "/a/z/b /a"),
        ("/@team%2f*", "/@team%2fpkg /%40team%2Fpkg /@team/pkg", "/@team/pkg/x /@other%2fpkg"),
        ("/npm/**", "/npm/@team%2fpkg /npm/a;v=1 /npm/a/../b /npm//b /npm/100%25", "/npm%2fx"),
        ("/a%2Ab", "/a*b /a%2ab", "/axb"),
        ("/café/a b", "/caf%C3%A9/a%20b", "/caf%E9/a%20b"),
        ("/", "/", "/a //"),
    ],
)
def test_patterns_match_whole_segments(pattern, matching, others):
    here = site(pattern)
    assert [path for path in matching.split() if not passes(here, path)] == []
    assert [path for path in others.split() if passes(here, path)] == []


WAYS_OUT = [
    *("/public/../admin", "/public/%2e%2e/admin", "/public/.%2E/admin", "/public/..%2fadmin"),
    *("/public/..;/admin", "/public/..;x=1/admin", "/public/..%3b/admin", "/public//../admin"),
    *("/public/..\\admin", "/public/..%5cadmin", "/public/%252e%252e/admin"),
    *("/public/%25252e%25252e%25252fadmin", "/public/a%2fb/../../admin", "/public/;/../admin"),
]


@pytest.mark.parametrize("path", [*WAYS_OUT, "/admin/../public/x", "/public/..%00", "public/x", ""])
def test_a_path_passes_an_allow_only_if_every_reading_does(path):
    assert site("/public/**").decide(("GET",), path).reason == "path_not_allowed"


@pytest.mark.parametrize(
    "path",
    [
        *WAYS_OUT,
        *(
            "/admin/",
            "/ADMIN",
            "/%61dmin",
            "//admin",
            "/./admin",
            "/admin;x",
            "/admin/.",
            "/admin#x",
        ),
        *("/admin%00.png", "/admin%3fx", "//host/admin", "/adm%C4%B1n", "/admin//", "/admin;a/b"),
    ],
)
def test_a_deny_matches_if_any_reading_does(path):
    here = site(deny="/Admin")
    assert here.decide(("GET",), path).reason == "denied"
    assert passes(here, "/administer")


def test_one_rule_has_to_match_every_reading():
    split = loads("allow: [{host: a.test, paths: /a/**}, {host: a.test, paths: /b/**}]")
    assert not passes(split.site("https", "a.test", 443), "/a/../b")
    assert passes(site(["/a/**", "/b/**"]), "/a/../b")


def test_a_path_with_too_many_readings_fails_closed_only_where_paths_matter():
    path = "/public/" + "%2525252e;a//b\\c/./%2f/" * 2000
    assert readings(path) is None
    assert not passes(site("/public/**"), path)
    assert "too many readings" in site(deny="/admin").decide(("GET",), path).message
    assert passes(site(), path)


def test_patterns_that_would_make_a_backtracking_matcher_hang_are_one_pass():
    here = site(["/**/a" * 30 + "/b", "/" + "*a" * 200 + "*b"])
    assert not passes(here, "/a" * 2000)
    assert not passes(here, "/" + "a" * 60_000)
    assert passes(here, "/a" * 2000 + "/b")


pieces = [
    "/",
    "/",
    "/",
    "public",
    "admin",
    "..",
    ".",
    "%2e",
    "%2f",
    "%5c",
    "\\",
    ";",
    ";x",
    "%25",
    "2e",
]
hostile_paths = st.lists(st.sampled_from(pieces), max_size=10).map(
    lambda p: "/public/" + "".join(p)
)


def resolved(path):
    return posixpath.normpath("/" + path.lstrip("/"))


ORIGINS = {
    "decodes, then resolves": lambda path: resolved(unquote(path)),
    "resolves, then decodes": lambda path: unquote(resolved(path)),
    "a servlet": lambda path: resolved(unquote(re.sub(";[^/]*", "", path))),
    "on Windows": lambda path: resolved(unquote(path).replace("\\", "/")),
    "behind a decoding proxy": lambda path: resolved(unquote(resolved(unquote(path)))),
    "joins URLs": lambda path: urljoin("http://a.test", path).removeprefix("http://a.test"),
}


@settings(max_examples=400)
@given(hostile_paths)
def test_no_kind_of_origin_reads_a_passed_path_as_one_outside_the_rule(path):
    seen = [(read(path) + "/") for read in ORIGINS.values()]
    if passes(site("/public/**"), path):
        assert all(each.startswith("/public/") for each in seen), seen
    if passes(site(deny="/admin/**"), path):
        assert not any(each.startswith("/admin/") for each in seen), seen
    assert sum(len("/".join(each)) for each in readings(path) or ()) <= MAX_READING_CHARS


@given(hostile_paths | st.text().map("/".__add__))
def test_an_offered_fix_lets_its_path_pass_and_opens_no_subtree(path):
    if fix := site("/elsewhere").decide(("GET",), path).fix:
        assert passes(loads(f"allow: [{fix}]").site("https", "a.test", 443), path)
        assert "paths" in fix and "**" not in fix
    else:
        assert not 0 < len(readings(path) or ()) <= 16 or path.count("/") > 30


@given(
    st.lists(naive.patterns, min_size=1, max_size=6),
    st.lists(st.lists(st.sampled_from(naive.SEGMENTS), min_size=1, max_size=5), max_size=6),
    st.sampled_from(["", "/"]),
    st.booleans(),
)
def test_the_index_agrees_with_trying_each_pattern(patterns, paths, slash, loose):
    index = PathIndex(enumerate([pattern] for pattern in patterns), loose)
    for segments in paths * 2:  # It remembers steps from one path to the next.
        path = "/" + "/".join(segments) + slash
        expected = {n for n, each in enumerate(patterns) if naive.path_matches(each, path, loose)}
        assert index.match_any(readings(path)) == expected


def test_the_index_is_right_when_it_has_no_room_to_remember_more():
    index = PathIndex((n, [f"/**/s{n}/**"]) for n in range(10))
    for number in range(1, 1024):
        named = {n for n in range(10) if number >> n & 1}
        assert index.match([f"s{n}" for n in named]) == named
    assert len(index._positions) == 64


@pytest.mark.parametrize("piece", ["a/%252e%252e/..;b/%2f\\//%2e/", "/", "a/", "%2f", "%2541/"])
@pytest.mark.parametrize("count", [1, 10, 60, 2000, 20000])
def test_the_work_that_a_path_causes_is_bounded(piece, count):
    found = readings("/x/" + piece * count) or []
    assert len(found) <= 64 and sum(map(len, found)) <= 2048


@pytest.mark.parametrize(
    "path",
    [
        "/api/v4/projects/a%2Fb/repository/files/" + "src%2Fmain%20x%2E" * 20 + "/raw",
        "/web/2020/https://a.test/x%2Fy%2520z;jsessionid=1",
        "/objects/" + "%E6%97%A5" * 1000,
        "/deep" * 1000,
    ],
)
def test_awkward_paths_of_real_sites_are_within_the_bound(path):
    assert passes(site("/" + path.split("/")[1] + "/**"), path)
