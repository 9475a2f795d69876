"""A row that a database has refused is replayed into it."""

import sqlite3
from contextlib import closing

import pytest

from tests.replay.apps import ALL, IN, source
from thalweg.sql import SqlTable
from thalweg.testing import Driver

KINDS = {
    "stream": (lambda numbers: numbers, "", [("a", 2), ("a", 50), ("b", 60)]),
    "new keys": (lambda numbers: numbers.with_key(lambda n: f"k{n}"), "", [("k2", 2), ("k50", 50), ("k60", 60)]),
    "table": (lambda numbers: numbers.to_table(name="latest"), "PRIMARY KEY", [("a", 2), ("b", 60)]),
    "view": (lambda numbers: numbers.to_table(name="latest").filter(bool), "PRIMARY KEY", [("a", 2), ("b", 60)]),
}


@pytest.mark.parametrize(("steps", "key", "rows"), KINDS.values(), ids=KINDS)
def test_it_arrives_once_and_undoes_no_later_change(tmp_path, steps, key, rows):
    app, numbers = source()
    numbers.to(ALL)
    steps(numbers).deliver(SqlTable(f"sqlite:///{tmp_path}/db", "t", key="k", value="n"), name="rows")
    with closing(sqlite3.connect(tmp_path / "db", isolation_level=None)) as db:
        db.execute(f"CREATE TABLE t (k TEXT {key}, n INTEGER)")
        db.execute("CREATE TRIGGER small BEFORE INSERT ON t WHEN NEW.n > 9 BEGIN SELECT RAISE(ABORT, 'large'); END")
        with Driver(app, real_destinations=True) as driver:
            for record in [("a", 50), ("a", 2), ("b", 60)]:
                driver.send(IN, *record)
            assert driver.replay("dead") == 2
            db.execute("DROP TRIGGER small")
            assert driver.replay("dead") == (1 if key else 2)
            assert len(driver.read(ALL)) == 3
        assert sorted(db.execute("SELECT k, n FROM t")) == rows
