"""A pytest plugin. Turn it on with `pytest_plugins = ["thalweg.testing.fixtures"]` in the top conftest.py."""

import os
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import pytest

from thalweg.testing.kafka import RunningBroker, real_broker


class _GivenBroker(NamedTuple):
    address: str
    version: str = "Kafka of an unknown version"


@pytest.fixture(scope="session")
def kafka() -> Iterator[RunningBroker]:
    """A real broker for the whole run: the one at THALWEG_TEST_BROKERS, or else one that is started for it."""
    if address := os.environ.get("THALWEG_TEST_BROKERS"):
        from thalweg.broker.kafka import KafkaBroker

        with closing(KafkaBroker(address)) as given:
            given.check()
        yield _GivenBroker(address)
    else:
        with real_broker() as broker:
            yield broker
