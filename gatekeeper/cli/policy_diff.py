"""`gatekeeper policy diff`."""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from gatekeeper.cli.log import Rotated
from gatekeeper.cli.options import FORMAT, Exit, bad_input, pairs, print_json, refusing
from gatekeeper.cli.policy_options import Params
from gatekeeper.cli.policy_shared import counted, read_traffic
from gatekeeper.policy import Policy, PolicyError, Rule, load
from gatekeeper.policy.errors import printable
from gatekeeper.policy.render import entry, flow

if TYPE_CHECKING:
    from gatekeeper.review.changes import PolicyChange
    from gatekeeper.review.traffic import Replay

SHOWN_EXAMPLES = 5
COMMENT_CHARS = 60_000  # GitHub refuses a comment of more than 65,536

type _Section = tuple[str, list[tuple[str, list[str]]]]  # a heading, and items with their examples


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
    rotated: Rotated = True,
    params: Params = None,
    output: Annotated[Literal["text", "json", "markdown"], FORMAT] = "text",
) -> None:
    """Compare what two policies mean. Exit 1 if the new one widens anything."""
    from gatekeeper.review.diff import diff
    from gatekeeper.review.samples import TooComplex
    from gatekeeper.review.traffic import replay

    wanted = 2 if base is None and within is None else 1
    if (base is not None and within) or len(files) < wanted or (len(files) > wanted and not logs):
        bad_input("write OLD NEW, --base GIT_REF FILE, or --within CEILING FILE")
    with refusing(PolicyError):
        old, new = _load(within or files[0], files[wanted - 1], base, pairs(params, "--param"))
    with refusing(TooComplex, code=Exit.INCONCLUSIVE):
        changes = [change for change in diff(old, new) if change.widens or not within]
    # The shell spreads `--replay audit*` over the option and the arguments.
    past = replay(old, new, read_traffic([*logs, *files[wanted:]], rotated)) if logs else None
    widenings = sum(change.widens for change in changes)

    if output == "json":
        described = [_described(change) for change in changes]
        result = {"old": old.digest, "new": new.digest, "widens": bool(widenings)}
        print_json({**result, "changes": described, "replay": past and _described_replay(past)})
    else:
        if within:
            verb = (
                f"exceeds {within} in {counted(widenings, 'way')}"
                if changes
                else f"stays within {within}"
            )
            summary = f"{files[0]} {verb}."
        elif changes:
            narrowings = counted(len(changes) - widenings, "narrowing")
            summary = f"{counted(widenings, 'widening')}, {narrowings}."
        else:
            summary = "No change in meaning."
        sections = [*_sections(changes), *(_replay_sections(past) if past else ())]
        show = _markdown if output == "markdown" else _text
        print("\n".join(show(summary, sections)))
    raise typer.Exit(Exit.DOES_NOT_HOLD if widenings else Exit.HOLDS)


def _load(old: Path, new: Path, base: str | None, given: dict[str, str]) -> tuple[Policy, Policy]:
    after = load(new, given, spare_params=True)
    if base is None:
        return load(old, given, spare_params=True), after
    from gatekeeper.review.history import load_at

    return load_at(base, old, given), after


def _examples(change: "PolicyChange") -> list[str]:
    if change.kind.startswith("dns_"):
        return [f"DNS {change.detail} {example.host}" for example in change.examples]
    return list(map(str, change.examples))


def _described(change: "PolicyChange") -> dict[str, Any]:
    def rule(rule: Rule, deny: bool = False) -> dict[str, Any]:
        return {"where": rule.where, "entry": entry(rule, deny)}

    return {
        "kind": change.kind,
        "widens": change.widens,
        "secret": change.secret or None,
        "detail": change.detail or None,
        "rule": rule(change.rule),
        "deny": change.deny and rule(change.deny, deny=True),
        "examples": _examples(change),
    }


def _described_replay(past: "Replay") -> dict[str, Any]:
    totals = {"newly_allowed": past.allowed.total(), "newly_refused": past.refused.total()}
    lists = {
        "allowed": dict(past.allowed.most_common()),
        "refused": dict(past.refused.most_common()),
    }
    return {"events": past.events, "unjudged": past.unjudged, **totals, **lists}


def _sections(changes: list["PolicyChange"]) -> Iterator[_Section]:
    from gatekeeper.review.changes import KINDS

    for kind, group in groupby(changes, lambda change: change.kind):
        yield KINDS[kind][1], [(_title(change), _shortened(_examples(change))) for change in group]


def _title(change: "PolicyChange") -> str:
    if change.secret and change.detail:
        return f"{change.secret}: {change.detail}"
    if change.kind in ("destination_changed", "unwatched"):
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
    items = [
        (
            f"{requests.total():,} would be newly {what}",
            _shortened([f"{count:,} x {text[:300]}" for text, count in requests.most_common()]),
        )
        for what, requests in (("allowed", past.allowed), ("refused", past.refused))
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
    """A code span, within which nothing is markup, a link or a mention."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {printable(text)} {fence}" if "`" in text else f"`{printable(text)}`"
