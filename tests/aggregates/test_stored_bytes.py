"""The first version of each format of the aggregates, byte for byte. Later code must go on reading it."""

import pytest
from msgspec.msgpack import encode

from tests.aggregates.test_mistakes import Adding
from thalweg.dsl import Calendar, Topic, Topology, agg
from thalweg.dsl import milliseconds as ms
from thalweg.operators.aggregators import sets
from thalweg.testing import Driver

IN = Topic("in", key=str, value=int)
SEVEN = b"n\xc0\x1c\0\0\0\0\0\0\x02i"
LED_KEY, AT_25 = b"\0\0\0\x01k", b"\x80\0\0\0\0\0\0\x19"
FIRST_SET = LED_KEY + bytes(8)


def stored(app, name="it"):
    """A store's entries after the record ("k", 7) at time 25, by section and key."""
    with Driver(app, partitions=1) as driver:
        driver.send(IN, "k", 7, timestamp=25)
        entries = {each.key: each.value for each in driver._broker.written(f"app.{name}.changelog")}
    assert {key[0] for key in entries} == {1}
    return {(key[1], key[2:]): value for key, value in entries.items()}


@pytest.mark.parametrize(
    ("aggregator", "data"),
    [
        (agg.count(), b"\x01"),
        (agg.sum(int), b"\x07"),
        (agg.mean(int), encode([1, 7])),
        (agg.max(int), SEVEN),
        (agg.first(lambda value: value), encode([25, "in", 0, 0, b"w7"])),
        (agg.last(lambda value: (value, "x")), encode([25, "in", 0, 0, b"p" + encode(["tuple", [7, "x"]])])),
        (agg.distinct(int), encode({b"7": 1})),
        (agg.quantile(int, 0.5), encode({SEVEN: 1})),
        (agg.top(1, int), encode([[-7, b"7"]])),
        (agg.bottom(1, int), encode([[7, b"7"]])),
        (agg.max_by(lambda value: (value, "a")), encode([[b"nt", -7, b"\x9d\xff", b"7"]])),
        (agg.min_by(lambda _: "a"), encode([[b"t", b"b\0", b"7"]])),
        (Adding(), b"\x07"),
        (agg.fields(dict, b=agg.sum(int), a=agg.count()), encode([b"\x01", b"\x07"])),
        (agg.distinct(int, approximate=True), bytes.fromhex("0201070c03080108b9edd406")),
        (agg.quantile(int, 0.5, approximate=True), bytes.fromhex("00 02020f04c8000800 0000000000001c40")),
    ],
)
def test_an_accumulator(aggregator, data):
    (app := Topology("app")).stream(IN).compute(aggregator, name="it")
    assert stored(app) == {(0, b"k"): data}


def test_a_set_that_has_spilled(monkeypatch):
    monkeypatch.setattr(sets, "MOST_HELD", 0)
    (app := Topology("app")).stream(IN).compute(agg.quantile(int, 0.5), name="it")
    assert stored(app) == {(0, b"k"): encode([FIRST_SET, 1, 1, [SEVEN], 0]), (10, FIRST_SET + SEVEN): b"\x01"}


def test_a_group_and_its_members():
    (app := Topology("app")).table(IN, name="rows").group_by(lambda _: "k", key=str, name="by").compute(
        agg.sum(int), name="it"
    )
    assert stored(app) == {(0, b"k"): encode([1, FIRST_SET, b"\x07"]), (10, FIRST_SET + b"k"): encode(b"\x07")}


def test_a_rank_of_several_parts_in_a_group():
    (app := Topology("app")).table(IN, name="rows").group_by(lambda _: "k", key=str, name="by").compute(
        agg.min_by(lambda value: (value, "a")), name="it"
    )
    element = b"\xff\xffnt\0" + SEVEN[1:-1] + b"b\0" + b"7"
    assert stored(app)[0, b"k"] == encode([1, FIRST_SET, encode({element: 1})])


def test_a_calendar_window():
    (app := Topology("app")).stream(IN).window(Calendar("day", zone="UTC")).count(name="it")
    day = (2**63 + 719_163).to_bytes(8)  # The ordinal of 1970-01-01.
    assert stored(app) == {(0, day + b"k"): b"\x01", (1, b"closed"): day, (1, b"kept"): day}


def test_a_record_that_waits_to_look_back():
    (app := Topology("app")).stream(IN).look_back(ms(10), agg.count(), max, name="it")
    assert stored(app) == {
        (0, LED_KEY + AT_25): b"\x01",
        (2, AT_25 + b"k"): encode([AT_25 + b"k", (2**63 + 36).to_bytes(8) + b"k"]),
        (5, LED_KEY + AT_25 + b"in" + bytes(21)): encode([b"k", b"7", 25, ["in", 0], 0, None]),
    }
