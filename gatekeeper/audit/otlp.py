"""Sends events to an OpenTelemetry collector as logs, from a thread. It needs the extra `otlp`.

The queue is ours because the library's batch processor does not say how much it dropped, and
because it would build each record on the event loop.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable

import requests
from msgspec.json import decode
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.logs import LogRecord, SeverityNumber
from opentelemetry.sdk.logs import ReadableLogRecord
from opentelemetry.sdk.logs.export import LogRecordExportResult
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from gatekeeper.audit.event import Event
from gatekeeper.audit.lines import json_line

MAX_QUEUED = 10_000
_BATCH = 256
_PAUSE_SECONDS = 0.5
_CLOSE_SECONDS = 2.0

_SCOPE = InstrumentationScope("gatekeeper.audit")
_SEVERITIES = {
    "deny": SeverityNumber.WARN,
    "would_deny": SeverityNumber.WARN,
    "error": SeverityNumber.ERROR,
}
_ATTRIBUTES = {
    "id": "log.record.uid",
    "client": "client.address",
    "host": "server.address",
    "port": "server.port",
    "path": "url.path",
    "status": "http.response.status_code",
    **{name: f"gatekeeper.{name}" for name in ("sandbox", "protocol", "verdict", "reason")},
}


class OtlpSender:
    """Each event that is added is either accepted by the collector, or counted in `dropped`."""

    def __init__(self, url: str, say: Callable[[str], None]) -> None:
        # The library would print every retry, and with it the URL, which may hold a password.
        logging.getLogger("opentelemetry").setLevel(logging.CRITICAL)
        session = requests.Session()
        session.trust_env = False  # The proxy variables may well point at this gate.
        self._exporter = OTLPLogExporter(url, session=session)
        self._say = say
        self._resource = _resource()
        self._queue = deque[Event]()
        self._closing = threading.Event()
        # Only the event loop changes the first two, and only the thread the others.
        self._added = self._overflowed = self._accepted = self._failed = 0
        self._thread = threading.Thread(target=self._run, name="otlp", daemon=True)
        self._thread.start()

    @property
    def dropped(self) -> int:
        return self._overflowed + self._failed

    def add(self, event: Event) -> None:
        self._added += 1
        if len(self._queue) < MAX_QUEUED:
            self._queue.append(event)
        else:
            self._overflowed += 1

    def close(self) -> None:
        self._closing.set()
        self._thread.join(_CLOSE_SECONDS)
        if lost := self._added - self._accepted:
            self._say(f"--otlp: the collector did not confirm {lost:,} of {self._added:,} events")

    def _run(self) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(_PAUSE_SECONDS)
            while size := min(len(self._queue), _BATCH):
                self._send([self._queue.popleft() for _ in range(size)])

    def _send(self, events: list[Event]) -> None:
        batch = [ReadableLogRecord(_record(event), self._resource, _SCOPE) for event in events]
        if self._exporter.export(batch) is LogRecordExportResult.SUCCESS:
            self._accepted += len(events)
            return
        if not self._failed:
            self._say("--otlp: the collector does not take events. They are dropped and counted")
        self._failed += len(events)


def _resource() -> Resource:
    """OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES come first."""
    found = Resource.create()
    is_named = not str(found.attributes["service.name"]).startswith("unknown_service")
    return found if is_named else found.merge(Resource({"service.name": "gatekeeper"}))


def _record(event: Event) -> LogRecord:
    line = json_line(event)
    fields = decode(line)  # Unlike the event's own texts, these are short and valid UTF-8.
    severity = _SEVERITIES.get(event.verdict, SeverityNumber.INFO)
    return LogRecord(
        timestamp=round(event.time.timestamp() * 1e6) * 1000,
        severity_number=severity,
        severity_text=severity.name,
        body=line.decode().rstrip(),
        attributes={
            name: value
            for field, name in _ATTRIBUTES.items()
            if (value := fields.get(field)) is not None
        },
    )
