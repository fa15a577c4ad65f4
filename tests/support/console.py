"""A real `gatekeeper console`."""

import json
import subprocess
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

from tests.support.gate import GATEKEEPER
from tests.support.waiting import DEADLINE


class Console:
    def __init__(self, *flags, env=None):
        self._process = subprocess.Popen(
            [*GATEKEEPER, "console", *flags], env=env or {}, stdout=subprocess.PIPE, text=True
        )
        self.link = self._process.stdout.readline().strip()
        parts = urlsplit(self.link)
        self.host, self.port, self.token = parts.hostname, parts.port, parts.fragment
        self.origin = f"http://{parts.netloc}"

    def request(self, method, path, body=None, **headers):
        """Returns the status, the headers and the body. A header that is None is left out."""
        headers = {"Authorization": f"Bearer {self.token}", **headers}
        headers = {name: value for name, value in headers.items() if value is not None}
        with closing(HTTPConnection(self.host, self.port, timeout=DEADLINE)) as connection:
            connection.request(method, path, body and json.dumps(body), headers)
            with connection.getresponse() as response:
                return response.status, response.headers, response.read()

    def close(self):
        with self._process:
            self._process.terminate()
