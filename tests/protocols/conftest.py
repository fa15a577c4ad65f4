import pytest

from tests.clients.sandbox import Sandbox


@pytest.fixture
def sandbox(gate, tmp_path):
    return Sandbox(gate, tmp_path)
