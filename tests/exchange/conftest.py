from functools import partial

import pytest

from tests.exchange.driver import Driver, secret
from tests.support.canary import SECRETS


@pytest.fixture(params=["1.1", "2"], ids=["http1", "http2"])
def drive(request, monkeypatch):
    """Makes a Driver from a policy's sections, for each version of HTTP in turn."""
    for name, value in SECRETS.items():
        monkeypatch.setenv(name, value)
    return partial(Driver, request.param)


@pytest.fixture
def api(drive):
    """A driver whose policy allows api.test and second.test, and binds API_KEY to the first."""
    return drive(allow=["api.test", "second.test"], secrets={"API_KEY": secret()})
