from contextlib import ExitStack, closing

import pytest

from tests.faults.proxy import Proxy
from tests.faults.rig import WIRED_APP, LedgerRig, TallyRig
from tests.support.mortal_kafka import MortalKafka


@pytest.fixture
def ledger(tmp_path, kafka):
    with LedgerRig(tmp_path, kafka.address, app=WIRED_APP) as rig:
        yield rig


@pytest.fixture
def tally(tmp_path, kafka):
    with TallyRig(tmp_path, kafka.address) as rig:
        yield rig


@pytest.fixture(scope="package")
def proxied():
    """A broker that tests may kill, and a proxy. A client that starts at the proxy is never told another address."""
    with ExitStack() as stack:
        proxy = stack.enter_context(closing(Proxy()))
        # Port 0 stands for the one that the listener is bound to.
        advertised = {"advertised.listeners": f"PLAINTEXT://127.0.0.1:0,PROXIED://{proxy.address}"}
        kafka = stack.enter_context(MortalKafka(advertised, listeners={"PROXIED": "PLAINTEXT"}))
        proxy.upstream = int(kafka.address_of("PROXIED").rpartition(":")[2])
        yield kafka, proxy
