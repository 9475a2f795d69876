import pytest

from tests.server.browser import Tab, chromium
from tests.server.rig import Rig
from tests.support.commands import Commands


@pytest.fixture
def rig(kafka, tmp_path, unique):
    with Commands(tmp_path, kafka.address) as thalweg:
        yield Rig(thalweg, unique("served"))


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture
def tab(browser, rig):
    tab = Tab(browser, rig.wait_until)
    yield tab
    browser.get("about:blank")
    assert tab.errors() == []
