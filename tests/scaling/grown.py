"""Apps and helpers for the tests of inputs that gain partitions."""

from confluent_kafka import murmur2

from tests.runtime.rig import IN, OUT, Rig
from thalweg.broker.interface import Records
from thalweg.cli.reset import resume_offsets
from thalweg.dsl import Topic, Topology
from thalweg.dsl.topology import plan_of
from thalweg.runtime.deployment.reset import begin_seeding, forget, seed

KEYS = [f"key-{number}" for number in range(400)]
COMPACTED = {"cleanup.policy": "compact", "delete.retention.ms": "86400000"}
RATES = Topic("rates", key=str, value=int)


def by_length(key, count):
    return len(key) % count


def moving_key(place=murmur2, before=4, after=8):
    return next(key for key in KEYS if place(key.encode(), before) != place(key.encode(), after))


def send(rig, keys, number, place=murmur2, *, topic="in", count=None, time=None):
    """`count` is the partition count that the producer knows of. A `number` of None sends tombstones."""
    count = count or rig.broker.topics([topic])[topic].partitions
    value, writer = None if number is None else b"%d" % number, rig.broker.writer(2**20)
    for key in map(str.encode, keys):
        writer.send(topic, Records([key], [value], [time or rig.clock.now()]), place(key, count))
    rig.clock.advance(1000)


def by_own_key(stream):
    return stream.records().group_by(lambda r: r.key, key=str, name="by-key").map(lambda r: r.value)


def regrouped():
    app = Topology("app")
    by_own_key(app.stream(IN)).sum(lambda number: number, name="total").to(OUT)
    return app


def copying():
    app = Topology("app")
    app.stream(IN).to(OUT)
    return app


def table():
    app = Topology("app")
    app.table(IN, name="rows").to(OUT)
    return app


def looking_up():
    app = Topology("app")
    rates = app.global_table(RATES, name="rates")
    app.stream(IN).records().lookup(rates, lambda r: r.key, lambda _, rate: rate or 0).to(OUT)
    return app


def grown_while_stopped(app, keys, place=murmur2, before=4, after=8):
    """The app has read 100 for each key."""
    rig = Rig(app, partitions=before)
    worker = rig.start()
    send(rig, keys, 100, place)
    rig.run(2)
    rig.stop(worker)
    rig.broker.add_partitions("in", after)
    return rig


def reset(rig, to=None):
    plan = plan_of(rig.app)
    if to is None:
        forget(rig.broker, plan, rig.clock)
    else:
        offsets = resume_offsets(rig.broker, plan, to)
        seed(rig.broker, begin_seeding(rig.broker, plan, rig.settings, rig.clock, offsets), rig.clock, offsets)


def histories(rig):
    """Each key's results, in the order of writing."""
    found = {}
    for record in rig.broker.written("out"):
        found.setdefault(record.key.decode(), []).append(record.value and int(record.value))
    return found
