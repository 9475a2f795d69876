"""Fixtures for every area: a real broker, and names that no other test uses."""

import signal
import uuid

import pytest

from thalweg.testing.fixtures import kafka  # noqa: F401


def pytest_configure():
    # A shell's background job ignores SIGINT and so would its children, which tests of Ctrl-C then wait on for ever.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "kafka" in item.fixturenames:
            item.add_marker(pytest.mark.broker)
        if "postgres_server" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def postgres_server():
    from tests.support.postgres import Postgres

    with Postgres() as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    """An empty database on a real PostgreSQL. It has a `url`, and `postgres("SELECT ...")` gives rows."""
    with postgres_server.database() as database:
        yield database


@pytest.fixture
def unique():
    """`unique("clicks")` gives "clicks-1a2b3c4d5e", and another name at each call."""
    return lambda prefix="test": f"{prefix}-{uuid.uuid4().hex[:10]}"
