from contextlib import ExitStack, closing

import pytest

from tests.agents.conftest import internet, models  # noqa: F401
from tests.fleet.conftest import make_gateway  # noqa: F401
from tests.support.browser import Browser, Page
from tests.support.console import Console


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with closing(Browser(tmp_path_factory.mktemp("browser"))) as made:
        yield made


@pytest.fixture
def start_console():
    with ExitStack() as stack:
        yield lambda *flags, env=None: stack.enter_context(closing(Console(*flags, env=env)))


@pytest.fixture
def open_page(browser):
    with ExitStack() as stack:
        yield lambda url: stack.enter_context(closing(Page(browser, url)))
