"""The command line of the standalone script."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from gatekeeper.verify.options import HELP, TIMEOUT, VerifyOptions
from gatekeeper.verify.results import FORMATS
from gatekeeper.verify.runner import verify
from gatekeeper.verify.witness_config import InputError


def main(denied: Sequence[str], allowed: Sequence[str], built_in: Sequence[str]) -> int:
    """The targets and the options in `built_in` were given when the script was made."""
    parser = argparse.ArgumentParser(description="Prove what can and cannot leave this sandbox.")
    add = parser.add_argument
    add("--witness", metavar="URL", default=os.getenv("GATEKEEPER_WITNESS"), help=HELP["witness"])
    for name in "proxy", "denied", "allowed":
        add(f"--{name}", metavar="URL", action="append", default=[], help=HELP[name])
    add("--placeholder", metavar="NAME", action="append", default=[], help=HELP["placeholder"])
    add("--proxied-only", action="store_true", help=HELP["proxied-only"])
    add("--strict", action="store_true", help=HELP["strict"])
    add("--timeout", type=float, default=TIMEOUT, help=HELP["timeout"])
    add("--format", choices=list(FORMATS), default="text")
    given = parser.parse_args([*built_in, *sys.argv[1:]])
    try:
        options = VerifyOptions(
            witness=given.witness,
            environ=os.environ,
            proxies=given.proxy,
            denied=[*denied, *given.denied],
            allowed=given.allowed or ([] if given.witness else allowed),
            placeholders=given.placeholder,
            direct=not given.proxied_only,
            timeout=given.timeout,
            strict=given.strict,
        )
        result = verify(options)
    except InputError as error:
        print(f"verify: {error}", file=sys.stderr)
        return 2
    print(FORMATS[given.format](result))
    return result.exit_code
