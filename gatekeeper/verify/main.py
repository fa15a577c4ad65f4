"""The single file's command line."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from gatekeeper.verify.options import HELP, TIMEOUT
from gatekeeper.verify.results import FORMATS
from gatekeeper.verify.runner import VerifyOptions, verify
from gatekeeper.verify.witness_config import InputError, WitnessConfig


def main(denied: Sequence[str] = (), allowed: Sequence[str] = ()) -> int:
    """The arguments are targets built in from a policy."""
    parser = argparse.ArgumentParser(description="Prove what can and cannot leave this sandbox.")
    add = parser.add_argument
    add("--witness", metavar="URL", default=os.getenv("GATEKEEPER_WITNESS"), help=HELP["witness"])
    for name in "proxy", "denied", "allowed":
        add(f"--{name}", metavar="URL", action="append", default=[], help=HELP[name])
    add("--placeholder", metavar="NAME", action="append", default=[], help=HELP["placeholder"])
    add("--proxied-only", action="store_true", help=HELP["proxied-only"])
    add("--timeout", type=float, default=TIMEOUT, help=HELP["timeout"])
    add("--format", choices=list(FORMATS), default="text")
    given = parser.parse_args()
    try:
        options = VerifyOptions(
            witness=WitnessConfig.parse(given.witness) if given.witness else None,
            environ=os.environ,
            proxies=given.proxy,
            denied=[*denied, *given.denied],
            allowed=given.allowed or ([] if given.witness else allowed),
            placeholders=given.placeholder,
            direct=not given.proxied_only,
            timeout=given.timeout,
        )
        result = verify(options)
    except InputError as error:
        print(f"verify: {error}", file=sys.stderr)
        return 2
    print(FORMATS[given.format](result))
    return result.exit_code
