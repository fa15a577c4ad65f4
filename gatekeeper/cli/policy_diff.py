"""The command `gatekeeper policy diff`."""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from gatekeeper.cli.log import Hosts, Labels, Rotated, Secrets, selection
from gatekeeper.cli.options import (
    FORMAT,
    Exit,
    bad_input,
    pairs,
    print_json,
    refuse_unused,
    refusing,
)
from gatekeeper.cli.policy_options import Params
from gatekeeper.cli.policy_shared import counted, read_traffic
from gatekeeper.policy import PolicyError, Rule
from gatekeeper.policy.errors import printable
from gatekeeper.policy.render import entry, flow

if TYPE_CHECKING:
    from gatekeeper.review.changes import PolicyChange
    from gatekeeper.review.traffic import Replay

SHOWN_EXAMPLES = 5
COMMENT_CHARS = 60_000  # GitHub refuses a comment of more than 65,536 characters.
# With other values of the params, an include may bring `ask:` rules that these values do not.
_ASK_KEY = re.compile(r"(?i)\bask\W*:")

# A section is a heading and a list of items, each with its examples.
type _Section = tuple[str, list[tuple[str, list[str]]]]


def diff(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="[OLD] NEW [AUDIT...]", help="OLD, unless --base or --within."),
    ],
    base: Annotated[
        str | None, typer.Option(metavar="GIT_REF", help="Compare with the file at this commit.")
    ] = None,
    within: Annotated[
        Path | None, typer.Option(metavar="CEILING", help="List only what exceeds this policy.")
    ] = None,
    logs: Annotated[
        list[Path] | None,
        typer.Option("--replay", metavar="AUDIT...", help="Count past traffic that would change."),
    ] = None,
    secret: Secrets = None,
    label: Labels = None,
    host: Hosts = None,
    rotated: Rotated = True,
    params: Params = None,
    given_only: Annotated[
        bool,
        typer.Option("--given-params-only", help="Compare for the --param values, not for all."),
    ] = False,
    output: Annotated[Literal["text", "json", "markdown"], FORMAT] = "text",
) -> None:
    """Compare what two policies mean. Exit 1 if the new one widens anything, 3 if it may."""
    from gatekeeper.review.asked_changes import with_asked_changes
    from gatekeeper.review.compare import compare
    from gatekeeper.review.every_value import EveryValueComparison
    from gatekeeper.review.samples import TooComplex
    from gatekeeper.review.traffic import replay
    from gatekeeper.review.versions import PolicyVersion

    wanted = 2 if base is None and within is None else 1
    if (base is not None and within) or len(files) < wanted or (len(files) > wanted and not logs):
        bad_input("write OLD NEW, --base GIT_REF FILE, or --within CEILING FILE")
    if not logs:
        refuse_unused("without --replay", "--no-rotated", "--secret", "--label", "--host")
    given = pairs(params, "--param")
    with refusing(PolicyError), refusing(TooComplex, code=Exit.INCONCLUSIVE):
        before = PolicyVersion(within or files[0], base, may_be_missing=base is not None)
        was_there = base is not None and not before.is_missing
        after = PolicyVersion(files[wanted - 1], may_be_missing=was_there)
        every_value = bool(before.params or after.params) and not given_only
        if logs or not every_value:
            new, old = after.load(given), before.load(given)
        if every_value:
            comparison = EveryValueComparison(before, after, given)
            (old, new), result = comparison.policies, comparison.run()
        else:
            result = compare(old, new)
        if old.ask or new.ask or (every_value and _ASK_KEY.search(before.text + after.text)):
            versions = before.approving(), after.approving()
            if every_value:
                approved = EveryValueComparison(*versions, given).run()
            else:
                approved = compare(versions[0].load(given), versions[1].load(given))
            result = with_asked_changes(result, approved, old, new)
    changes, undecided = result
    changes = [change for change in changes if change.widens or not within]
    # The shell spreads `--replay audit*` over the option and the arguments.
    past = None
    if logs:
        chosen = selection(secret, label, host)
        past = replay(old, new, read_traffic([*logs, *files[wanted:]], rotated, chosen))
    widenings = sum(change.widens for change in changes)

    if output == "json":
        widens = None if undecided and not widenings else bool(widenings)
        verdict = {"old": old.digest, "new": new.digest, "widens": widens, "undecided": undecided}
        described = [_described(change) for change in changes]
        print_json({**verdict, "changes": described, "replay": past and _described_replay(past)})
    else:
        if undecided and not widenings:
            summary = "Cannot tell whether anything widens."
        elif within and changes:
            summary = f"{files[0]} exceeds {within} in {counted(widenings, 'way')}."
        elif within:
            summary = f"{files[0]} stays within {within}."
        elif changes:
            narrowings = counted(len(changes) - widenings, "narrowing")
            summary = f"{counted(widenings, 'widening')}, {narrowings}."
        elif every_value and old.digest != new.digest:
            # Narrowings that only a particular value would show are not searched for.
            summary = "No widening, for any values of the params."
        else:
            summary = "No change in meaning."
        sections = list(_sections(changes))
        if undecided:
            sections.append(("Undecided", [(text, []) for text in undecided]))
        sections += _replay_sections(past) if past else ()
        show = _markdown if output == "markdown" else _text
        print("\n".join(show(summary, sections)))
    if widenings or undecided:
        raise typer.Exit(Exit.DOES_NOT_HOLD if widenings else Exit.INCONCLUSIVE)


def _examples(change: "PolicyChange") -> list[str]:
    if change.kind.startswith("dns_"):
        return [f"DNS {change.detail} {example.host}" for example in change.examples]
    return list(map(str, change.examples))


def _described(change: "PolicyChange") -> dict[str, Any]:
    def rule(rule: Rule, deny: bool = False) -> dict[str, Any]:
        return {"where": rule.where, "entry": entry(rule, deny)}

    is_run = change.kind.startswith("run_")
    return {
        "kind": change.kind,
        "widens": change.widens,
        "secret": change.secret or None,
        "detail": change.detail or None,
        "rule": {**rule(change.rule), "entry": None} if is_run else rule(change.rule),
        "deny": change.deny and rule(change.deny, deny=True),
        "examples": _examples(change),
        "params": change.params,
    }


def _described_replay(past: "Replay") -> dict[str, Any]:
    totals = {"newly_allowed": past.allowed.total(), "newly_refused": past.refused.total()}
    lists = {
        "allowed": dict(past.allowed.most_common()),
        "asked": dict(past.asked.most_common()),
        "refused": dict(past.refused.most_common()),
    }
    return {"events": past.events, "unjudged": past.unjudged, **totals, **lists}


def _sections(changes: list["PolicyChange"]) -> Iterator[_Section]:
    from gatekeeper.review.changes import KINDS

    for kind, group in groupby(changes, lambda change: change.kind):
        items = [(_title(each) + _values(each), _shortened(_examples(each))) for each in group]
        yield KINDS[kind][1], items


def _values(change: "PolicyChange") -> str:
    values = " ".join(f"{name}={value}" for name, value in change.params.items())
    return f", with {values}" if values else ""


def _title(change: "PolicyChange") -> str:
    if change.secret and change.detail:
        return f"{change.secret}: {change.detail}"
    if change.kind in ("destination_changed", "unwatched", "run_widened", "run_narrowed"):
        return f"{change.detail} ({change.rule.where})"
    has, lacks = ("", "old ") if change.widens else ("old ", "")
    title = f"{flow(entry(change.rule))} ({has}{change.rule.where})"
    if deny := change.deny:
        verb = "was" if change.widens else "now"
        title += f", {verb} denied by {flow(entry(deny, deny=True))} ({lacks}{deny.where})"
    return f"{change.secret} under {title}" if change.secret else title


def _shortened(lines: list[str]) -> list[str]:
    more = len(lines) - SHOWN_EXAMPLES
    return [*lines[:SHOWN_EXAMPLES], f"and {more:,} more"] if more > 1 else lines


def _replay_sections(past: "Replay") -> Iterator[_Section]:
    kinds = ("allowed", past.allowed), ("asked about", past.asked), ("refused", past.refused)
    items = [
        (
            f"{requests.total():,} would be newly {what}",
            _shortened([f"{count:,} x {text[:300]}" for text, count in requests.most_common()]),
        )
        for what, requests in kinds
        if requests or what != "asked about"
    ]
    if past.unjudged:
        items.append((f"{past.unjudged:,} name no destination", []))
    yield f"Of {counted(past.events, 'past event')}", items


def _text(summary: str, sections: list[_Section]) -> Iterator[str]:
    for heading, items in sections:
        yield f"{heading}:"
        for title, examples in items:
            yield f"  {printable(title)}"
            yield from (f"      {printable(example)}" for example in examples)
        yield ""
    yield printable(summary)


def _markdown(summary: str, sections: list[_Section]) -> Iterator[str]:
    yield "**" + re.sub(r"([^\w\s,.]|_)", r"\\\1", printable(summary)) + "**"
    room = COMMENT_CHARS
    for heading, items in sections:
        yield f"\n#### {heading}\n"
        for shown, (title, examples) in enumerate(items):
            item = "\n".join([f"- {_code(title)}", *(f"  - {_code(each)}" for each in examples)])
            if len(item) > room:
                yield f"- and {len(items) - shown:,} more, which the text and JSON formats list"
                break
            room -= len(item) + 1
            yield item


def _code(text: str) -> str:
    """Writes a code span, within which nothing is markup, a link or a mention."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {printable(text)} {fence}" if "`" in text else f"`{printable(text)}`"
