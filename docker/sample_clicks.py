"""Writes made-up clicks for the `shop` example until it is stopped, as any service of yours might."""

import json
import os
import random
import time

from confluent_kafka import Producer

PRODUCTS = {"tea": 8, "coffee": 13, "cocoa": 3, "kettle": 1, "mug": 5}
PER_SECOND = 50
# It begins in the past, so that the first windows close at once.
HEAD_START_SECONDS = 180


def main() -> None:
    producer = Producer({"bootstrap.servers": os.environ["THALWEG_BROKERS"], "partitioner": "murmur2_random"})
    now = time.time() - HEAD_START_SECONDS
    while True:
        (product,) = random.choices(list(PRODUCTS), list(PRODUCTS.values()))
        click = {"product": product, "at": int((now - random.uniform(0, 5)) * 1000)}
        producer.produce("clicks", key=f"user-{random.randrange(1000)}", value=json.dumps(click))
        producer.poll(0)
        now += random.expovariate(PER_SECOND)
        time.sleep(max(0, now - time.time()))


if __name__ == "__main__":
    main()
