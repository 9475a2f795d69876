"""The first version of each format of these joins, byte for byte. Later code must go on reading it."""

from msgspec.msgpack import encode

from tests.aggregates.test_stored_bytes import IN, stored
from thalweg.dsl import Topology
from thalweg.dsl import milliseconds as ms


def test_the_two_stores_of_a_foreign_key_join():
    rows = (app := Topology("app")).table(IN, name="rows")
    rows.join_on(rows.map(lambda row: row + 1).typed(int), lambda _: "k", max, name="it")
    assert stored(app) == {(0, b"k"): encode([b"k", b"7", b"8", True, None])}
    assert stored(app, "it-subscribers") == {(0, b"k"): b"8", (1, b"\0\0\0\x01kk"): b"\xc3"}


def test_a_record_that_waits_in_join_stream():
    stream = (app := Topology("app")).stream(IN)
    stream.join_stream(stream.filter(lambda _: False), max, name="it", ttl=ms(10))
    row = [-(2**62), b"7", 25, ["in", 0], 0, None]
    assert stored(app) == {
        (0, b"k"): encode([[[row], []], [49, 0], [0, 0], 25]),
        (2, (2**63 + 35).to_bytes(8) + b"k"): b"\xc3",
    }
