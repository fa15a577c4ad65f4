"""Makes a library that uses `requests` send its calls through the gate's ServiceClient."""

from io import BytesIO
from time import sleep
from typing import Any

import requests
from requests.adapters import BaseAdapter

from gatekeeper.broker.service_client import CALL_SECONDS, ServiceClient

_RETRY_PAUSES = (0.5, 1.5)


class _Adapter(BaseAdapter):
    def __init__(self, services: ServiceClient, seconds: float, retry_on: int | None) -> None:
        self._services, self._seconds, self._retry_on = services, seconds, retry_on

    def send(self, request: Any, *args: Any, **ignored: Any) -> requests.Response:
        call = request.method, request.url, request.headers, request.body, self._seconds
        answer = self._services.send(*call)
        for pause in _RETRY_PAUSES:
            if answer.status == self._retry_on:
                sleep(pause)
                answer = self._services.send(*call)
        response = requests.Response()
        response.status_code, response.raw = answer.status, BytesIO(answer.body)
        response.headers.update(answer.headers)
        response.url, response.request = request.url, request
        return response

    def close(self) -> None:
        pass


def route_through[T: requests.Session](
    session: T, services: ServiceClient, seconds: float = CALL_SECONDS, retry_on: int | None = None
) -> T:
    """A call that is answered with the status `retry_on` is made again."""
    session.trust_env = False  # Otherwise ~/.netrc would replace the login.
    for scheme in ("http://", "https://"):
        session.mount(scheme, _Adapter(services, seconds, retry_on))
    return session
