import pytest

from gatekeeper.verify.witness.files import prepare
from gatekeeper.verify.witness.server import Witness
from gatekeeper.verify.witness_config import Ports
from tests.verify.lab import Lab


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path) as made:
        yield made


@pytest.fixture
def witness(tmp_path):
    """A witness on loopback, in this process. `seen` lists its arrivals."""
    files = prepare(tmp_path / "witness", "witness.test", ["127.0.0.1"], Ports(0, 0, 0, 0))
    seen = []
    with Witness(files.config, files.certificate, on_arrival=lambda a, _: seen.append(a)) as made:
        made.files, made.seen = files, seen
        yield made
