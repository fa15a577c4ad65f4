"""Makes a library that uses `requests` send its calls through the gate's ServiceClient."""

from io import BytesIO
from typing import Any

import requests
from requests.adapters import BaseAdapter

from gatekeeper.broker.service_client import CALL_SECONDS, ServiceClient


class _Adapter(BaseAdapter):
    def __init__(self, services: ServiceClient, seconds: float) -> None:
        self._services, self._seconds = services, seconds

    def send(self, request: Any, *args: Any, **ignored: Any) -> requests.Response:
        answer = self._services.send(
            request.method, request.url, request.headers, request.body, self._seconds
        )
        response = requests.Response()
        response.status_code, response.raw = answer.status, BytesIO(answer.body)
        response.headers.update(answer.headers)
        response.url, response.request = request.url, request
        return response

    def close(self) -> None:
        pass


def route_through[T: requests.Session](
    session: T, services: ServiceClient, seconds: float = CALL_SECONDS
) -> T:
    session.trust_env = False  # Otherwise ~/.netrc would replace the login.
    for scheme in ("http://", "https://"):
        session.mount(scheme, _Adapter(services, seconds))
    return session
