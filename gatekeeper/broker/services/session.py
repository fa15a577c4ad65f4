"""Puts a library that speaks through `requests` on the gate's own way out."""

from io import BytesIO
from typing import Any

import requests
from requests.adapters import BaseAdapter

from gatekeeper.broker.service_client import CALL_SECONDS, ServiceClient


class _Adapter(BaseAdapter):
    def __init__(self, outside: ServiceClient, seconds: float) -> None:
        self._outside, self._seconds = outside, seconds

    def send(self, request: Any, *args: Any, **ignored: Any) -> requests.Response:
        answer = self._outside.send(
            request.method, request.url, request.headers, request.body, self._seconds
        )
        response = requests.Response()
        response.status_code, response.raw = answer.status, BytesIO(answer.body)
        response.headers.update(answer.headers)
        response.url, response.request = request.url, request
        return response

    def close(self) -> None:
        pass


def routed[T: requests.Session](
    session: T, outside: ServiceClient, seconds: float = CALL_SECONDS
) -> T:
    session.trust_env = False  # or ~/.netrc would replace the login
    for scheme in ("http://", "https://"):
        session.mount(scheme, _Adapter(outside, seconds))
    return session
