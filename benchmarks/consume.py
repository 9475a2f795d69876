"""The limit for this client: reads the input, decodes nothing, and reports how many records there were."""

import os
import signal
import time

from confluent_kafka import Consumer, Producer

COMMIT_INTERVAL = 0.1  # It ends in a few seconds, and is timed by its commits.


def main() -> None:
    client = {"bootstrap.servers": os.environ["BENCH_BROKERS"], "enable.metrics.push": False}
    consumer = Consumer(
        client
        | {
            "group.id": os.environ["BENCH_APP"],
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "fetch.queue.backoff.ms": 10,
        }
    )
    consumer.subscribe([os.environ["BENCH_INPUT"]])
    closers = int(os.environ["BENCH_CLOSERS"]) * int(os.environ["BENCH_PARTITIONS"])
    total = int(os.environ["BENCH_RECORDS"]) + closers
    records = 0
    commit_at = 0.0
    while records < total:
        messages = consumer.consume(1000, 0.01)
        records += len(messages)
        if messages and (records >= total or time.monotonic() >= commit_at):
            consumer.commit(asynchronous=False)
            commit_at = time.monotonic() + COMMIT_INTERVAL
    producer = Producer(client)
    producer.produce(os.environ["BENCH_OUTPUT"], b"%d" % (records - closers), b"records")
    producer.flush()
    signal.pause()


if __name__ == "__main__":
    main()
