"""Turns any exception into a refusal, so that no step can be skipped by failing."""

import errno
import math
import traceback

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.operator_output import say
from gatekeeper.quota import Exceeded
from gatekeeper.reasons import Reason


def refusal_for(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        # Tracebacks are reference cycles, which would keep a held body until it is collected.
        error.__context__ = None
        return error.with_traceback(None)
    if isinstance(error, Exceeded):
        refusal = Refusal(Reason.QUOTA_EXCEEDED, error.what)
        refusal.headers.append((b"Retry-After", b"%d" % math.ceil(error.retry_seconds)))
        return refusal
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        return Refusal(Reason.TOO_MANY_CONNECTIONS, "it is out of file descriptors")
    report(error)
    return Refusal(Reason.INTERNAL_ERROR)


def report(error: BaseException) -> None:
    """Shows an exception's type and place. Its text is left out, as it may quote a secret."""
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    places = " < ".join(f"{frame.filename}:{frame.lineno}" for frame in reversed(frames))
    say(f"internal error: {type(error).__name__} at {places}")
