"""Asks a few servers at once, by the gate's own route, and waits only briefly."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from gatekeeper.sandbox.host import SetupError
from gatekeeper.server.settings import Settings


def fetch_all(
    settings: Settings, urls: Sequence[str], headers: Mapping[str, str], seconds: float
) -> list[tuple[int, bytes] | None]:
    """Returns the status and body for each URL, or None where no answer came in time."""
    import multiprocessing

    deadline, answers = time.monotonic() + seconds, []
    # A look-up cannot be cancelled in a thread, and the sandbox must be started without threads.
    with multiprocessing.get_context("fork").Pool(len(urls)) as pool:
        for call in [pool.apply_async(_fetch, (settings, url, headers)) for url in urls]:
            try:
                answers.append(call.get(max(0, deadline - time.monotonic())))
            except multiprocessing.TimeoutError:
                answers.append(None)
    return answers


def _fetch(settings: Settings, url: str, headers: Mapping[str, str]) -> tuple[int, bytes] | None:
    from gatekeeper.broker.service_client import ServiceClient
    from gatekeeper.broker.sources import Unavailable
    from gatekeeper.net.tls import OriginTls

    try:
        tls = OriginTls(settings.upstream_ca).http1
    except OSError:
        raise SetupError(f"cannot use --upstream-ca {settings.upstream_ca}") from None
    client = ServiceClient(settings.state, tls, settings.resolver, settings.parent)
    with suppress(Unavailable):
        answer = client.send("GET", url, {"User-Agent": "gatekeeper", **headers}, None)
        return answer.status, answer.body
    return None
