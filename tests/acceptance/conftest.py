import pytest

from tests.support.commands import Commands
from tests.support.shop import write_shop


@pytest.fixture
def thalweg(tmp_path, kafka):
    with Commands(tmp_path, kafka.address) as commands:
        yield commands


@pytest.fixture
def shop(tmp_path, unique, thalweg):
    """The shop example as the user's own shop.py, under names of its own, with its topics created."""
    names = write_shop(tmp_path, unique("shop"))
    thalweg("topics", "shop:app", "--create", "--partitions", 4)
    return names
