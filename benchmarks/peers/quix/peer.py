"""The benchmark's jobs on Quix Streams. The BENCH_* variables say which job, and where."""

import itertools
import json
import os
from urllib.parse import urlsplit

from quixstreams import Application
from quixstreams.dataframe.windows import Count
from quixstreams.models import SchemaRegistryClientConfig
from quixstreams.models.serializers.avro import AvroDeserializer, AvroSerializer
from quixstreams.sinks.community.postgresql import PostgreSQLSink

SECOND = 1000
MINUTE = 60 * SECOND
WAIT = {"grace_ms": 10 * SECOND, "on_late": lambda *_: False}  # False: do not log each late record


def setting(name):
    return os.environ[f"BENCH_{name}"]


def read(app, name="INPUT", decode="json"):
    topic = app.topic(
        setting(name), key_deserializer="str", value_deserializer=decode, timestamp_extractor=lambda c, *_: c["at"]
    )
    return app.dataframe(topic)


def write(app, results, encode="json"):
    results.to_topic(app.topic(setting("OUTPUT"), key_serializer="str", value_serializer=encode))


def counted(windows):
    # By default a window closes only when its own key sends again, which would leave results out.
    return windows.agg(value=Count()).final(closing_strategy="partition")


def priced(clicks):
    kept = clicks.filter(lambda c: c["cents"] >= 1000)
    return kept.apply(lambda c: {"id": c["id"], "product": c["product"], "cents": c["cents"]})


def rekey(app):
    # Quix has no watermarks, so one partition's closing records would make the others' clicks late.
    # Only those that come once every partition has ended are let through.
    seen = itertools.count(1)
    early = int(setting("CLOSERS")) * (int(setting("PARTITIONS")) - 1)
    clicks = read(app).filter(lambda c: c["id"] >= 0 or next(seen) > early)
    products = clicks.apply(lambda c: c["product"]).group_by(
        lambda product: product,
        name="by-product",
        key_serializer="str",
        key_deserializer="str",
        value_serializer="str",
        value_deserializer="str",
    )
    write(app, counted(products.tumbling_window(MINUTE, **WAIT)))


def sessions(app):
    closed = counted(read(app).session_window(30 * SECOND, **WAIT))
    write(app, closed.apply(lambda session: {**session, "end": session["end"] - 1}))  # its end is exclusive


def join(app):
    pairs = read(app).join_interval(
        read(app, "SECOND_INPUT"),
        on_merge=lambda click, order: {"click": click["id"], "order": order["id"]},
        forward_ms=10 * SECOND,
        grace_ms=20 * SECOND,  # how long it keeps a record: the join's reach, and the wait
    )
    write(app, pairs)


def avro(app):
    registry = SchemaRegistryClientConfig(url=setting("REGISTRY"))
    decode = AvroDeserializer(schema_registry_client_config=registry)
    encode = AvroSerializer(json.loads(setting("OUTPUT_SCHEMA")), schema_registry_client_config=registry)
    write(app, priced(read(app, decode=decode)), encode)


def deliver(app):
    url = urlsplit(setting("DATABASE"))
    account = url.hostname, url.port, url.path[1:], url.username, url.password
    sink = PostgreSQLSink(*account, "clicks", schema_auto_update=False, include_metadata=False)
    kept = read(app).filter(lambda c: c["cents"] >= 1000)
    kept.apply(lambda c: {"buyer": c["user"], "id": c["id"], "product": c["product"], "cents": c["cents"]}).sink(sink)


JOBS = {
    "deliver": deliver,
    "rekey": rekey,
    "filter": lambda app: write(app, priced(read(app))),
    "join": join,
    "sessions": sessions,
    "avro": avro,
}


def main():
    app = Application(
        broker_address=setting("BROKERS"),
        consumer_group=setting("APP"),
        state_dir=setting("STATE_DIR"),
        # Its sinks are at-least-once whatever this says, so transactions would only slow it.
        processing_guarantee="at-least-once" if setting("JOB") == "deliver" else "exactly-once",
        commit_interval=int(setting("COMMIT_MS")) / SECOND,
        auto_offset_reset="earliest",
        consumer_extra_config={"fetch.queue.backoff.ms": 10, "enable.metrics.push": False},
        producer_extra_config={"linger.ms": 100, "enable.metrics.push": False},
        loglevel="WARNING",
    )
    JOBS[setting("JOB")](app)
    app.run()


if __name__ == "__main__":
    main()
