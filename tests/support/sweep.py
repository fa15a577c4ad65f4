"""The search for secrets after every test, whichever fixtures and clients it used."""

import os
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.support import canary

# In a network lab the secret is the witness's decoy, which gates get in this variable.
DECOY = "WITNESS_TOKEN"


class Sweep:
    """Overhears the programs that a test starts, and its httpx clients."""

    def __init__(self, monkeypatch):
        self._secrets = set(canary.SECRETS.values())
        self._said, self._files = [], []
        start, communicate = subprocess.Popen.__init__, subprocess.Popen.communicate
        read = httpx.Response.read

        def started(process, *arguments, **options):
            start(process, *arguments, **options)
            value = (options.get("env") or {}).get(DECOY, "")
            if value and not value.startswith("gk_"):  # a sandbox has its placeholder there
                self._secrets.add(value)
            names = (getattr(options.get(stream), "name", None) for stream in ("stdout", "stderr"))
            self._files += [(process, Path(name)) for name in names if isinstance(name, str)]

        def communicated(process, *arguments, **options):
            outputs = communicate(process, *arguments, **options)
            self._said += [(process, os.fsencode(output)) for output in outputs if output]
            return outputs

        def was_read(response):
            content = read(response)
            canary.received.extend([content, *(value for _, value in response.headers.raw)])
            return content

        monkeypatch.setattr(subprocess.Popen, "__init__", started)
        monkeypatch.setattr(subprocess.Popen, "communicate", communicated)
        monkeypatch.setattr(httpx.Response, "read", was_read)

    def __call__(self):
        said, files, self._said, self._files = self._said, self._files, [], []
        said += [(process, file.read_bytes()) for process, file in files if file.is_file()]
        secrets = self._secrets | canary.logins
        for process, output in said:
            if "witness" not in process.args:  # it is there to hand out the decoy
                canary.assert_clean(output, f"the output of {process.args}", secrets)
        canary.sweep_received()
        canary.sweep_homes(secrets)
        for gate in list(canary.gates):
            gate.sweep()


@pytest.fixture(autouse=True)
def sweep():
    with pytest.MonkeyPatch.context() as monkeypatch:
        made = Sweep(monkeypatch)
        yield made
    made()
