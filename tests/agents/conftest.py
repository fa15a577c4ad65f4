import pytest

from tests.agents.internet import Internet
from tests.agents.models import HOSTS, Models


@pytest.fixture
def internet(origins, pki, resolver, tmp_path):
    return Internet(origins, pki, resolver, tmp_path)


@pytest.fixture
def models(origins, internet):
    made = Models(origins)
    internet.hosts |= dict.fromkeys(HOSTS, made.origin)
    return made
