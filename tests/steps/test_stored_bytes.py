"""The first version of each format of these steps, byte for byte. Later code must go on reading it."""

from hashlib import blake2b

import msgspec

from thalweg.dsl import Topic, Topology
from thalweg.dsl import milliseconds as ms
from thalweg.testing import Driver

IN, OUT = Topic("in", key=str, value=str), Topic("out", key=str, value=str)


def test_the_entries_of_distinct():
    app = Topology("app")
    app.stream(IN).distinct(lambda text: (text, 1.0), within=ms(10), name="seen")
    with Driver(app, partitions=1) as driver:
        for text in ("a", "a long identity"):
            driver.send(IN, "key", text, timestamp=25)
        found = [(each.key, each.value) for each in driver._broker.written("app.seen.changelog")]
    start = b"\x01\x00" + b"\x80\0\0\0\0\0\0\x28" + b"\0\0\0\x03key"
    digest = blake2b(b'["a long identity",1]', digest_size=16).digest()
    assert found == [(start + b'["a",1]', b"\x19"), (start + digest, b"\x19")]


def test_a_published_watermark():
    app = Topology("app")
    app.stream(IN).to(OUT)
    app.publish_watermarks(OUT)
    with Driver(app, partitions=1, now=7_200_000) as driver:
        driver.send(IN, "key", "a", timestamp=25)
        last = driver._broker.written("app.watermarks")[-1]
        origin = driver._broker.topics(["app.watermarks"])["app.watermarks"].id
    fields = {"origin": origin, "topic": "out", "topic_set": 0, "width": 1, "watermarks": {0: [[25, 0]]}, "ends": [2]}
    assert (last.key, last.value) == (b"out 0 1 0 2", b"\x01" + msgspec.msgpack.encode(fields))
