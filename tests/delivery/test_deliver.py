"""`deliver` as an app's author meets it, under `Driver`."""

import subprocess
import sys
from dataclasses import dataclass

import pytest

from tests.delivery.destinations import Ledger, copying
from tests.runtime.rig import IN
from thalweg.cli.describe import describe
from thalweg.core.errors import RecordError, RefusedError, ThalwegError
from thalweg.dsl import (
    DeadLetter,
    OutageError,
    RowsRefusedError,
    Skip,
    Topic,
    Topology,
    TopologyError,
    Tumbling,
    seconds,
)
from thalweg.dsl.topology import plan_of
from thalweg.sql import SqlTable
from thalweg.testing import Driver

LETTERS = Topic("letters", key=str, value=bytes)


def test_the_driver_shows_each_row_once_and_touches_no_database(tmp_path):
    app, table = Topology("app"), SqlTable(f"sqlite:///{tmp_path}/none.db", "none", key="id")
    numbers = app.stream(IN.with_tombstones())
    numbers.deliver(table, name="log")
    numbers.with_key(lambda number: number).deliver(table, name="rekeyed")
    numbers.to_table(name="latest").filter(lambda number: number < 5).deliver(table, name="small")
    with Driver(app) as driver:
        for number in (1, 7, 2, None):
            driver.send(IN, "a", number)
            driver.restart(lose_disk=True)
        assert driver.delivered("log") == [("a", 1), ("a", 7), ("a", 2), ("a", None)]
        assert driver.delivered("rekeyed") == [(1, 1), (7, 7), (2, 2), (None, None)]
        assert driver.delivered("small") == [("a", 1), ("a", None), ("a", 2), ("a", None)]
        assert driver.delivered("log") == []
        with pytest.raises(ValueError, match=r"no deliver step named 'latest'; it has \['log', 'rekeyed', 'small'\]"):
            driver.delivered("latest")
    assert not list(tmp_path.iterdir())


def test_an_app_with_a_sql_table_is_built_and_tested_without_sqlalchemy():
    program = """if True:
        import sys
        sys.modules["sqlalchemy"] = None
        from thalweg.dsl import Topic, Topology
        from thalweg.sql import SqlTable
        from thalweg.testing import Driver
        app, topic = Topology("app"), Topic("in", key=str, value=int)
        app.stream(topic).deliver(SqlTable("sqlite://", "t", key="id"), name="out")
        with Driver(app) as driver:
            driver.send(topic, "a", 1)
            print(driver.delivered("out"))
        Driver(app, real_destinations=True).__enter__()
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "[('a', 1)]\n"
    assert "pip install 'thalweg[sql]'" in done.stderr


def test_a_drain_waits_for_the_windows_that_it_closes_to_be_delivered():
    app, ledger = Topology("app"), Ledger()
    app.stream(IN).window(Tumbling(seconds(1))).count(name="counts").deliver(ledger, name="out")
    with Driver(app, real_destinations=True) as driver:
        driver.send(IN, "a", 1)
        ledger.is_down = True
        with pytest.raises(OutageError, match="with 1 row kept in Kafka: the ledger is away"):
            driver.finish()
    assert not ledger.rows

    with Driver(app, real_destinations=True) as driver:
        outages = iter(range(3))

        def fail_at_first(moment):
            if moment == "before" and next(outages, None) is not None:
                raise OutageError("not yet")

        ledger.is_down, ledger.fault = False, fail_at_first
        driver.send(IN, "a", 1)
        driver.finish()
    assert [(key, window.value) for key, window in ledger.rows] == [("a", 1)]


def test_rows_of_a_step_with_async_calls_are_delivered():
    async def doubled(number: int) -> int:
        return 2 * number

    app = Topology("app")
    app.stream(IN).map_async(doubled).deliver(Ledger(), name="out")
    with Driver(app) as driver:
        driver.send(IN, "a", 2)
        assert driver.delivered("out") == [("a", 4)]


def test_a_dead_letter_is_the_very_row_that_was_refused():
    app, ledger = Topology("app"), Ledger()
    app.stream(IN, on_error=DeadLetter("letters")).flat_map(range).typed(int).deliver(ledger, name="out")
    ledger.refuses = lambda key, value: value in (0, 2)
    with Driver(app, real_destinations=True) as driver:
        driver.send(IN, "a", 4, headers={"trace": b"7"})
        driver.send(IN, "a", 1)
        assert driver.delivered("out") == ledger.rows == [("a", 1), ("a", 3)]
        letters = driver.read_records(LETTERS)
    assert [(letter.value, letter.headers.get("trace")) for letter in letters] == [
        (b"0", b"7"),
        (b"2", b"7"),
        (b"0", None),
    ]
    assert letters[0].headers["thalweg.error"] == b"the destination refused it: it is unlucky"


def test_refusals_count_against_the_policys_limit():
    ledger = Ledger()
    ledger.refuses = lambda key, value: value < 0
    with Driver(copying(ledger, on_error=Skip(per_minute=1)), real_destinations=True) as driver:
        driver.send(IN, "a", -1)
        driver.send(IN, "a", 1)
        with pytest.raises(RecordError, match="more than the 1 error a minute"):
            driver.send(IN, "a", -2)
    assert ledger.rows == [("a", 1)]


class Picky:
    """A serde that stops reading what it has written."""

    unreadable = ()

    def encode(self, value):
        return b"%d" % value

    def decode(self, data):
        if data in Picky.unreadable:
            raise ValueError("no longer")
        return int(data)


def test_a_waiting_row_that_no_longer_decodes_goes_to_the_policy(monkeypatch):
    app, ledger = Topology("app"), Ledger()
    app.stream(IN, on_error=DeadLetter("letters")).typed(Picky()).deliver(ledger, name="out")
    with Driver(app, real_destinations=True) as driver:
        ledger.is_down = True
        with driver.batch():
            for number in range(4):
                driver.send(IN, "a", number)
        monkeypatch.setattr(Picky, "unreadable", (b"1", b"3"))
        ledger.is_down = False
        driver.advance_clock(seconds(5))
        assert driver.read(LETTERS) == [("a", b"1"), ("a", b"3")]
    assert ledger.rows == [("a", 0), ("a", 2)]


def test_a_destination_that_counts_rows_for_its_position_is_stopped_before_it_gets_one_twice():
    class Counting(Ledger):
        def position(self, lane):
            return len(self.rows)

    ledger = Counting()
    with Driver(copying(ledger), partitions=1, real_destinations=True) as driver:
        driver.send(IN, "a", 1)
        with pytest.raises(ThalwegError, match="moved the position to 2, and not to the delivery's end, 3"):
            driver.send(IN, "a", 2)
    assert ledger.rows == [("a", 1), ("a", 2)]


def test_a_destinations_class_is_refused_as_such():
    with pytest.raises(ThalwegError, match="it was given a class; give a SqlTable, or an instance"):
        copying(Ledger)


def raising(error):
    def method(*arguments):
        raise error

    return method


@pytest.mark.parametrize(
    ("method", "fault", "words"),
    [
        ("write", raising(KeyError("oops")), "failed: KeyError: 'oops'. Its rows wait in Kafka"),
        ("write", raising(SystemExit(0)), r"failed: SystemExit\(0\)"),
        ("write", raising(RowsRefusedError({1: "no"})), r"refused rows \[1\] of 1"),
        ("write", raising(RowsRefusedError({})), r"refused rows \[\] of 1"),
        ("write", lambda delivery: None, "returned from write, but did not move the position"),
        ("position", lambda lane: None, "its position gave None"),
        ("position", lambda lane: 99, "has position 99 .* past the end"),
        ("check", raising(ValueError("no room")), "cannot deliver: ValueError: no room"),
    ],
)
def test_a_faulty_destination_stops_the_app_whatever_the_policy_and_loses_nothing(method, fault, words):
    ledger = Ledger()
    ledger.is_down = True
    with Driver(copying(ledger, on_error=Skip()), partitions=1, real_destinations=True) as driver:
        driver.send(IN, "a", 1)
        ledger.is_down = False
        setattr(ledger, method, fault)
        with pytest.raises(ThalwegError, match=f"deliver 'out' .*{words}"):
            driver.restart()
        delattr(ledger, method)
        driver.restart()
    assert ledger.rows == [("a", 1)]


class Async(Ledger):
    async def write(self, delivery): ...


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda stream: stream.deliver(IN, name="out"), "it was given a Topic; give a SqlTable"),
        (lambda stream: stream.deliver(Ledger, name="out"), "an instance of your own"),
        (lambda stream: stream.deliver(Async(), name="out"), "write is an async function"),
        (lambda stream: stream.deliver(Ledger(), name="a b"), "a name becomes part of a topic's name"),
        (lambda stream: stream.map(lambda n: n).deliver(Ledger(), name="out"), "typed"),
        (lambda stream: stream.to(Topic("app.out.delivery", key=str, value=int)), "internal topics"),
        (lambda stream: SqlTable("sqlite://", "t", key=[]), r"SqlTable \(test_deliver.py:\d+\): key must be a name"),
    ],
)
def test_mistakes_are_named(build, words):
    with pytest.raises(TopologyError, match=words):
        build(Topology("app").stream(IN))


@dataclass(frozen=True)
class Pair:
    left: int


def test_after_with_key_a_key_that_is_not_plain_is_turned_down():
    app = Topology("app")
    app.stream(IN).with_key(Pair).deliver(Ledger(), name="out")
    with Driver(app) as driver, pytest.raises(RecordError, match="group_by"):
        driver.send(IN, "a", 1)


def test_an_upgrade_is_refused_if_waiting_rows_would_be_lost_or_misread():
    def app_with(build):
        app = Topology("app")
        numbers = app.stream(IN)
        build(numbers, numbers.sum(lambda number: number, name="total"))
        return app

    def logging(numbers, totals):
        numbers.deliver(Ledger(), name="out")

    changes = {
        "'out': this deliver is gone or renamed": lambda numbers, totals: None,
        "'out': .*value": lambda numbers, totals: numbers.map(Pair).typed(Pair).deliver(Ledger(), name="out"),
        "'out': its input was stream and is now table": lambda numbers, totals: totals.deliver(Ledger(), name="out"),
        "would know only the table's rows from now on": lambda n, t: (logging(n, t), t.deliver(Ledger(), name="new")),
    }
    with Driver(app_with(logging)) as driver:
        for words, build in changes.items():
            with pytest.raises(RefusedError, match=words):
                driver.restart(app=app_with(build))
        driver.restart(app=app_with(lambda numbers, totals: logging(numbers.filter(bool), totals)))


def test_describe_shows_the_step_and_its_topic_and_no_url():
    description = describe(plan_of(copying(SqlTable("postgresql://shop:s3cret@db/shop", "sales", key="id"))))
    assert (description.stages[0][1].title, description.stages[0][1].writes) == ("deliver out", "app.out.delivery")
    assert {"name": "app.out.delivery", "role": "delivery"} in description.topics
    assert "s3cret" not in repr(description)
