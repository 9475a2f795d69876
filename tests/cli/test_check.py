"""What `check` says of replication."""

import pytest

from tests.cli.in_memory import Deployed


@pytest.fixture
def app(monkeypatch):
    return Deployed(monkeypatch)


@pytest.mark.parametrize(("brokers", "advice"), [(1, "need more brokers"), (2, "factor 2."), (5, "factor 3.")])
def test_the_advice_on_copies_fits_the_number_of_brokers(app, brokers, advice):
    app.broker.broker_count = lambda: brokers
    told = app.thalweg("check", "--strict")
    assert advice in told and ("--replication-factor" in told) == (brokers > 1)


def test_more_replicas_in_sync_than_there_are_fails_a_strict_check(app):
    told = app.thalweg("check", "--strict", "--topic-config", "min.insync.replicas=2", expect=2)
    assert "Problem: internal topics have min.insync.replicas=2" in told
    assert "principal" not in told and "--replication-factor" not in told
    assert "--topic-config min.insync.replicas=1" in told
    app.thalweg("check", "--strict", "--topic-config", "min.insync.replicas=1")
