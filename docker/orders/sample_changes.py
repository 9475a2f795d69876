"""Stands in for a shop's database and its Debezium connector: writes made-up change events until it is stopped."""

import itertools
import json
import os
import random
import time

from confluent_kafka import Producer

COUNTRIES = ("DE", "FR", "GB", "JP", "US")
CUSTOMERS = 20
PER_SECOND = 5


def change(producer: Producer, table: str, operation: str, row: dict[str, object]) -> None:
    """Writes an event as Kafka Connect's JSON converter does with its schemas turned off."""
    topic, key = f"shop.public.{table}", json.dumps({"id": row["id"]}, separators=(",", ":"))
    event = {"before": None, "after": row, "op": operation, "ts_ms": int(time.time() * 1000)}
    producer.produce(topic, key=key, value=json.dumps(event))
    producer.poll(0)


def customer(number: int) -> dict[str, object]:
    return {"id": number, "name": f"Customer {number}", "country": random.choice(COUNTRIES)}


def main() -> None:
    producer = Producer({"bootstrap.servers": os.environ["THALWEG_BROKERS"], "partitioner": "murmur2_random"})
    for number in range(CUSTOMERS):
        change(producer, "customers", "r", customer(number))
    for number in itertools.count(1):
        buyer = random.randrange(CUSTOMERS)
        change(producer, "orders", "c", {"id": number, "customer_id": buyer, "cents": random.randrange(100, 10_000)})
        if number % 50 == 0:  # A customer moves, which changes all of their orders.
            change(producer, "customers", "u", customer(buyer))
        time.sleep(1 / PER_SECOND)


if __name__ == "__main__":
    main()
