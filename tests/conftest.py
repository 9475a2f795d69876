"""Fixtures for every area: a real broker, and names that no other test uses."""

import uuid

import pytest

from thalweg.testing.fixtures import kafka  # noqa: F401


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "kafka" in item.fixturenames:
            item.add_marker(pytest.mark.broker)


@pytest.fixture
def unique():
    """`unique("clicks")` gives "clicks-1a2b3c4d5e", and another name at each call."""
    return lambda prefix="test": f"{prefix}-{uuid.uuid4().hex[:10]}"
