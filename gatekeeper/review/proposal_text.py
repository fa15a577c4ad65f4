"""Writes what `learn` proposes as a policy file, with its notes as comments."""

from gatekeeper.policy.errors import printable
from gatekeeper.policy.render import entry, flow
from gatekeeper.review.learn import Proposal, times_in_words

MAX_NOTES = 50  # The proposal's text shows at most this many.


def as_yaml(proposal: Proposal, include: str | dict[str, str] | None = None) -> str:
    lines = [
        f"# Proposed from {proposal.events:,} audit events. The sandbox chose this traffic:",
        "# keep only the rules that you recognise.",
        "version: 1",
        *(["include:", f"  - {flow(include)}"] if include else []),
        "",
        "allow:" if proposal.rules else "allow: []",
    ]
    for rule, comment in proposal.rules:
        if comment:
            lines.append(f"  # {printable(comment)}")
        written = entry(rule)
        if isinstance(written, str):
            lines.append(f"  - {flow(written)}")
            continue
        for key, value in written.items():
            lead = "  - " if key == "host" else "    "
            if key == "paths" and len(value) > 1:
                lines += [f"{lead}{key}:", *(f"      - {flow(path)}" for path in value)]
            else:
                lines.append(f"{lead}{key}: {flow(value)}")
    if proposal.left_out:
        lines += ["", "# Not proposed:"]
        for (what, cause), count in proposal.left_out.most_common(MAX_NOTES):
            lines.append(printable(f"#   {what} ({times_in_words(count)}): {cause[:200]}"))
        if (more := len(proposal.left_out) - MAX_NOTES) > 0:
            lines.append(f"#   and {more:,} more, which --format json lists")
    return "\n".join(lines) + "\n"
