"""Finds the requests that pass only because one rule now covers what several rules did.

One rule has to permit every method of a request and every reading of its path. So after a rule for
POST is merged with one for DELETE, `POST /?_method=DELETE` passes for the first time.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import islice, permutations

from gatekeeper.policy.model import Request, Rule
from gatekeeper.policy.policy import Policy
from gatekeeper.policy.site import Site
from gatekeeper.reasons import Reason
from gatekeeper.review.changes import UrlRules
from gatekeeper.review.request_samples import RequestSamples, RequestVariant

_MOST_PATH_PAIRS = 400

# For each path and method that a new rule permits, this holds the old rules that permitted them.
type _Coverage = dict[tuple[str, str], frozenset[Rule]]


def merged_rules(old: Policy, new: Policy, skip: Collection[Rule]) -> dict[Rule, Request | None]:
    """Maps each merged rule of `new` to a request that it newly allows.

    The value is None if such a request may exist, but none was found.
    """
    added = set(new.allow).difference(old.allow, skip)
    if not added:
        return {}
    samples = RequestSamples(old, new)
    found: dict[Rule, Request | None] = {}
    for before, after in (sites for host in samples.hosts() for sites in samples.sites(host)):
        if len(before.rules.allow) < 2 or added.isdisjoint(after.rules.allow):
            continue
        for (rule, variant, _), coverage in _coverages(samples, before, after, added).items():
            if found.get(rule) or frozenset.intersection(*coverage.values()):
                continue
            template = Request(after.scheme, after.host, after.port, None, "/", *variant)
            requests = _spanning_requests(template, coverage)
            allowed = (r for r in requests if new.decide(r).allowed and not old.decide(r).allowed)
            if (example := next(allowed, None)) or _matches_ambiguous_paths(rule):
                found[rule] = example
    return found


def _coverages(
    samples: RequestSamples, old: Site, new: Site, added: set[Rule]
) -> dict[tuple[Rule, RequestVariant, str], _Coverage]:
    coverages: dict[tuple[Rule, RequestVariant, str], _Coverage] = defaultdict(dict)
    for before, after, method, variants in samples.requests(old, new):
        for variant in variants if method else ():
            for rule in added.intersection(_permitting(after, method, variant)):
                # The gate reads git only on an unambiguous path, and no protocol with an override.
                if rule.protocol and rule.protocol.name == "git":
                    continue
                key = (rule, variant, str(method) if rule.protocol else "")
                if was := _permitting(before, method, variant):
                    coverages[key][before.path, str(method)] = was
    return coverages


def _permitting(rules: UrlRules, method: str | None, variant: RequestVariant) -> frozenset[Rule]:
    """Returns the rules each of which would be enough for the request."""
    permits = rules.judge(method, *variant).verdict.permits
    if address := variant.address:
        reaches = rules.site.judge_address
        permits = rules.judge(method, *variant._replace(address=None)).verdict.permits
        permits = tuple(r for r in permits if reaches(address, [r]).reason == Reason.ALLOWED)
    return frozenset(permits)


def _spanning_requests(template: Request, coverage: _Coverage) -> Iterator[Request]:
    """Yields requests that combine methods or paths which different old rules permitted."""
    methods: dict[str, list[str]] = defaultdict(list)
    for path, method in coverage:
        methods[path].append(method)

    def requests(path: str, named: Iterable[str]) -> Iterator[Request]:
        # Origins most often obey an override on a POST.
        ordered = sorted(named, key=lambda method: (method != "POST", method == "GET", method))
        yield from (template._replace(method=method, path=path) for method in ordered)
        for first, *overrides in (*permutations(ordered, 2), ordered) if ordered else ():
            yield template._replace(method=first, path=path, overrides=tuple(overrides))

    for path, named in methods.items():
        if not frozenset.intersection(*(coverage[path, method] for method in named)):
            yield from requests(path, named)
    for first, second in islice(permutations(methods, 2), _MOST_PATH_PAIRS):
        shared = set(methods[first]).intersection(methods[second])
        cells = [coverage[path, method] for path in (first, second) for method in shared]
        if cells and not frozenset.intersection(*cells):
            for path in _ambiguous_paths(first, second):
                yield from requests(path, shared)


def _ambiguous_paths(first: str, second: str) -> Iterator[str]:
    """Yields paths that some origins read as `first`, or as below it, and others as `second`."""
    folder = first.rstrip("/")
    yield folder + "/.." * folder.count("/") + second
    if second.startswith(first):
        yield f"{first};{second.removeprefix(first)}"
    for at in range(1, len(second)):
        if second[at] == "/":
            yield f"{second[:at]}%2F{second[at + 1 :]}"


def _matches_ambiguous_paths(rule: Rule) -> bool:
    return any("*" in pattern or "%2F" in pattern for pattern in rule.paths or ("/**",))
