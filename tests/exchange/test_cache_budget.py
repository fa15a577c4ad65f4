"""Whatever keys sandboxes choose, the caches stay within one budget of bytes."""

import gc
import tracemalloc
from random import Random
from unittest.mock import Mock

import pytest

from gatekeeper.exchange import caches
from gatekeeper.exchange.scrub import JoinedMatcher, Scrubber
from gatekeeper.identity import SandboxIdentity
from gatekeeper.policy import Policy, cache_budget, loads
from gatekeeper.proxy.activities import Activities
from gatekeeper.reasons import Reason
from tests.exchange.driver import Driver, rule, secret

BUDGET = 2**18
LONG = ".".join(["a" * 58] * 4)
PATHS = [f"/api/{n}/*/items/**" for n in range(10)]


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    monkeypatch.setattr(cache_budget, "BUDGET_BYTES", BUDGET)
    monkeypatch.setattr(caches, "request_headers", caches.lru_cache(1)(_WHOLE_HEAD))


_WHOLE_HEAD = caches.request_headers.__wrapped__  # Its few entries are outside the budget.


def judge(driver, headers=(), method="GET", path="/", url="https://api.test"):
    driver.exchange(driver.head(method, path, headers, url=url), url).judge()


def repeated_lines(driver, n):
    judge(driver, [("TE", f"{n}-{m:028}") for m in range(95)])


def cookies(driver, n):
    judge(driver, {"Cookie": f"n={n};" + "ab=cd;" * 600})


def response_lines(driver, n):
    caches.response_headers("1.1", *(b"te: %d-%028d" % (n, m) for m in range(95)))


def names(driver, n):
    for m in range(10):
        driver.sandbox.policy.lookup(f"{n}-{m}.{LONG}.test")


def refused_sites(driver, n):
    for m in range(10):
        driver.sandbox.policy.site("https", f"{n}-{m}.{LONG}.test", 443)


def path_indexes(driver, n):
    site = driver.sandbox.policy.site("https", f"{n}.many.test", 443)
    assert all(site.decide(("GET",), f"/api/{m}/a/items/b").allowed for m in range(10))


def methods(driver, n):
    site = driver.sandbox.policy.site("https", f"{n}.{LONG}.any.test", 443)
    assert all(site.decide((f"M{m}",), "/").allowed for m in range(64))


def matchers(driver, n):
    caches.secret_matcher(driver.sandbox, (Random(n).randbytes(400),))


@pytest.mark.parametrize(
    "fill",
    [
        repeated_lines,
        cookies,
        response_lines,
        names,
        refused_sites,
        path_indexes,
        methods,
        matchers,
    ],
)
def test_all_sandboxes_together_stay_within_the_budget(fill):
    allow = [rule(), rule("*.many.test", paths=PATHS), rule("*.any.test")]
    drivers = [Driver("1.1", allow=allow, secrets={"API_KEY": secret()}) for _ in range(4)]
    fill(drivers[0], 1000)

    def kept(numbers):
        tracemalloc.start()
        try:
            for n in numbers:
                fill(drivers[n % 4], n)
            gc.collect()
            return tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()

    # A table of the interpreter's may happen to grow in one round. A cache would grow in both.
    assert kept(range(60)) < 1.25 * BUDGET or kept(range(60, 120)) < 1.25 * BUDGET


def test_the_largest_cache_gives_way():
    noisy, quiet = (loads("allow: ['*.many.test']") for _ in range(2))
    first, own = (each.site("https", "a.many.test", 443) for each in (noisy, quiet))
    for n in range(500):
        noisy.site("https", f"{n}.many.test", 443)
    assert noisy.site("https", "a.many.test", 443) is not first
    assert quiet.site("https", "a.many.test", 443) is own


def test_sandboxes_share_a_matcher_which_goes_with_the_last_of_them():
    values = (b"a value that two sandboxes have",)
    one, two = (SandboxIdentity(name, Policy(), b"key") for name in ("one", "two"))
    assert caches.secret_matcher(one, values) is caches.secret_matcher(two, values)
    one.adopt(Policy())
    assert values in caches._matchers_in_use
    Activities().end([two], Reason.REVOKED)
    assert values not in caches._matchers_in_use


def test_the_spellings_of_a_sealed_value_wait_for_the_response_and_count_in_its_memory():
    value = Random(0).randbytes(2000)
    cached = Mock(wraps=caches.SecretMatcher)
    scrubber = Scrubber(JoinedMatcher((value,), None, cached))
    assert not cached.called
    scrubber.feed(b"text", True)
    assert scrubber.buffered > 10 * len(value)
