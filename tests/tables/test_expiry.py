"""TTL, and the latest rows of a versioned table."""

from thalweg.dsl import Topic, Topology
from thalweg.dsl import milliseconds as ms
from thalweg.testing import Driver

IN = Topic("in", key=str, value=int)
ROWS = Topic("rows", key=str, value=int)
OUT = Topic("out", key=str, value=int).with_tombstones()


def test_a_count_starts_again_once_it_has_expired_though_not_yet_swept():
    app = Topology("app")
    app.stream(IN, out_of_order=ms(1000)).count(name="counts", ttl=ms(10)).to(OUT)
    with Driver(app) as driver:
        for time in (100, 109, 103, 118, 128):
            driver.send(IN, "a", 0, timestamp=time)
        assert [count for _, count in driver.read(OUT)] == [1, 2, 3, 4, 1]


def test_the_sweep_follows_the_last_write_and_survives_a_lost_disk():
    app = Topology("app")
    table = app.table(ROWS, name="rows", ttl=ms(10), out_of_order=ms(1000))
    table.map(lambda n: -n).to(OUT)
    with Driver(app) as driver:
        driver.send(ROWS, "a", 1, timestamp=100)
        driver.send(ROWS, "a", 2, timestamp=105)
        driver.restart(lose_disk=True)
        driver.advance_watermark(114)
        assert (driver.read(OUT), driver.query(table, "a")) == ([("a", -1), ("a", -2)], 2)
        driver.advance_watermark(115)
        assert [(record.value, record.timestamp) for record in driver.read_records(OUT)] == [(None, 115)]
        assert driver.query(table, "a") is None


def test_a_join_judges_by_the_records_time():
    app = Topology("app")
    app.stream(IN).left_join(app.table(ROWS, name="rows", ttl=ms(10)), lambda n, row: row or 0).to(OUT)
    with Driver(app) as driver:
        driver.send(ROWS, "a", 7, timestamp=100)
        for time in (109, 110):
            driver.send(IN, "a", 0, timestamp=time)
        assert driver.read(OUT) == [("a", 7), ("a", 0)]


def test_an_expired_row_leaves_its_group():
    app = Topology("app")
    table = app.table(ROWS, name="rows", ttl=ms(10), out_of_order=ms(1000))
    table.group_by(lambda n: "all", key=str, name="all").count(name="counts").to(OUT)
    with Driver(app) as driver:
        driver.send(ROWS, "a", 1, timestamp=100)
        driver.send(ROWS, "b", 1, timestamp=105)
        driver.advance_watermark(110)
        driver.advance_watermark(115)
        assert [count for _, count in driver.read(OUT)] == [1, 2, 1, None]


def test_a_versioned_table_goes_by_time_and_remembers_a_deletion():
    app = Topology("app")
    app.table(ROWS, name="rows", history=ms(50)).to(OUT)
    with Driver(app) as driver:
        for value, time in [(1, 100), (2, 90), (3, 100), (None, 110), (4, 105), (5, 110)]:
            driver.send(ROWS, "a", value, timestamp=time)
            driver.restart(lose_disk=True)
        assert [value for _, value in driver.read(OUT)] == [1, 3, None, 5]
