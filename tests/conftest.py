"""Fixtures for every test folder. tests/support/__init__.py shows how they fit together."""

import gc
from contextlib import ExitStack, closing, contextmanager

import pytest
from hypothesis import HealthCheck, settings

from tests.support.forks import fork_servers, forks  # noqa: F401  (they serve every test)
from tests.support.gate import ENGINES, Gate
from tests.support.origins import Origins, Pki
from tests.support.resolver import StubResolver
from tests.support.schedule import arrange, mark_slow
from tests.support.sweep import sweep  # noqa: F401  (it runs after every test)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: only `make test-all` runs it")
    config.addinivalue_line("markers", "no_fork: each gatekeeper starts in a new interpreter")
    gc.set_threshold(50_000)  # collecting the tests makes much that lasts, and little garbage
    config.option.loadscopereorder = False  # or xdist would undo arrange()


def pytest_itemcollected(item):
    mark_slow(item)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("loadgroup", False):
        arrange(items)
    gc.freeze()


def pytest_runtest_setup():
    gc.enable()  # A command that an earlier test called in this process may have left it off.


@pytest.fixture(scope="session")
def engine(request):
    """The default engine, unless the test is marked with `both_engines`."""
    return getattr(request, "param", ENGINES[0])


@pytest.fixture(scope="session")
def pki(tmp_path_factory):
    return Pki(tmp_path_factory.mktemp("pki"))


@pytest.fixture(scope="session")
def stub_resolver():
    stub = StubResolver()
    yield stub
    stub.close()


@pytest.fixture
def resolver(stub_resolver):
    stub_resolver.reset()
    return stub_resolver


@pytest.fixture
def origins(pki):
    made = Origins(pki)
    yield made
    made.close()


@pytest.fixture(scope="session")
def running_gate(engine, tmp_path_factory, stub_resolver, pki):
    @contextmanager
    def run(policy=None, *flags, limits=None, **options):
        folder = tmp_path_factory.mktemp("gate")
        # Or the refusals of tests in quick succession would count as a flood, and be summed up.
        limits = {"refusals_per_second": 10**6, **(limits or {})}
        options |= {"resolver": stub_resolver, "pki": pki, "engine": engine, "limits": limits}
        with closing(Gate(folder, policy, *flags, **options)) as gate:
            yield gate.start()

    return run


@pytest.fixture(scope="session")
def shared_gate(running_gate):
    """A module whose `gate` needs other flags or limits overrides this."""
    with running_gate() as gate:
        yield gate


@pytest.fixture
def gate(shared_gate, resolver):
    """Starting a gate is slow and reloading one is quick, so tests take turns with one."""
    if shared_gate.process.poll() is not None:
        shared_gate.start()
    shared_gate.catch_up()
    shared_gate.forget_events()
    said = len(shared_gate.stderr)
    yield shared_gate
    shared_gate.hang_up()
    shared_gate.sweep()
    assert shared_gate.process.poll() is None, shared_gate.stderr[said:]
    assert "Traceback" not in shared_gate.stderr[said:], shared_gate.stderr[said:]


@pytest.fixture(params=["http1", "http2"])
def connect(request, gate):
    """Gate.open and Gate.open_h2 in turn."""
    return gate.open if request.param == "http1" else gate.open_h2


@pytest.fixture
def make_gate(tmp_path_factory, resolver, pki):
    """Makes a Gate that is not yet started, on the default engine unless one is named."""
    with ExitStack() as stack:

        def make(policy=None, *flags, **options):
            folder = tmp_path_factory.mktemp("gate")
            gate = Gate(folder, policy, *flags, resolver=resolver, pki=pki, **options)
            stack.callback(gate.close)
            return gate

        yield make


@pytest.fixture
def start_gate(make_gate, engine):
    return lambda *args, **options: make_gate(*args, engine=engine, **options).start()
