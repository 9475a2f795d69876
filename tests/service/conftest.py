import pytest

from tests.service.rig import Rig
from tests.support.commands import Commands


@pytest.fixture
def rig(kafka, tmp_path, unique):
    with Commands(tmp_path, kafka.address) as thalweg:
        yield Rig(thalweg, unique("service"))
