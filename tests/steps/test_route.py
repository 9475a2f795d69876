import pytest

from thalweg.cli.describe import describe
from thalweg.core.errors import RecordError
from thalweg.dsl import DeadLetter, Topic, Topology
from thalweg.dsl.topology import plan_of
from thalweg.testing import Driver

IN = Topic("in", key=str, value=str)
TEXT, RAW = Topic("text", key=str, value=str), Topic("raw", key=str, value=str)


def routing(choose, topics, **options):
    app = Topology("app")
    app.stream(IN.with_tombstones(), **options).route(choose, to=topics)
    return app


def test_each_record_goes_to_its_topic_in_order_with_its_time_and_headers():
    app = routing(lambda value: RAW if value is None or value.startswith("r") else "text", [TEXT, RAW])
    with Driver(app, partitions=1) as driver:
        with driver.batch():
            for time, value in enumerate(["t1", "r1", None, "t2"]):
                driver.send(IN, "a", value, timestamp=time, headers={"h": b"%d" % time})
        assert driver.read(RAW.with_tombstones()) == [("a", "r1"), ("a", None)]
        found = [(each.value, each.timestamp, each.headers) for each in driver.read_records(TEXT)]
        assert found == [("t1", 0, {"h": b"0"}), ("t2", 3, {"h": b"3"})]


def test_a_topic_that_is_not_listed_stops_the_app_until_it_is():
    with Driver(routing(str, [TEXT])) as driver:
        with pytest.raises(RecordError, match="chose 'raw', which to= does not list; add that topic there"):
            driver.send(IN, "a", "raw")
        driver.restart(app=routing(str, [RAW, TEXT]))
        assert driver.read(RAW) == [("a", "raw")]


def test_only_the_record_with_a_bad_choice_is_set_aside():
    app = routing({"good": TEXT, "list": [], "none": None}.__getitem__, [TEXT], on_error=DeadLetter("dead"))
    with Driver(app, partitions=1) as driver:
        with driver.batch():
            for value in ("list", "good", "none", "raises"):
                driver.send(IN, "a", value)
        assert driver.read(TEXT) == [("a", "good")]
        assert [value for _, value in driver.read(Topic("dead", key=str, value=str))] == ["list", "none", "raises"]


def test_describe_shows_every_topic():
    [stage] = describe(plan_of(routing(str, [TEXT, RAW]))).stages
    assert [(step.writes, step.inputs[0].output) for step in stage if step.writes] == [("text", "text"), ("raw", "raw")]
