"""Prints messages for the operator on standard error."""

import sys


def say(message: str) -> None:
    """Print it with a prefix on each line, as a container's log mixes it with audit events."""
    lines = "".join(f"gatekeeper: {line}\n" for line in message.split("\n"))
    print(lines, end="", file=sys.stderr, flush=True)  # One write keeps the lines together.
