import sqlite3
from contextlib import closing

import pytest


class Sqlite:
    """Has the interface of `tests.support.postgres.Database`."""

    def __init__(self, path):
        self.path, self.url = path, f"sqlite:///{path}?timeout=1"

    def __call__(self, statement):
        with closing(sqlite3.connect(self.path, timeout=60)) as connection, connection:
            return connection.execute(statement).fetchall()


@pytest.fixture
def sqlite(tmp_path):
    return Sqlite(tmp_path / "results.db")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def db(request):
    """An empty database of each kind."""
    return request.getfixturevalue(request.param)
