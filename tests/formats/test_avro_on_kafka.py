"""Avro apps on a real broker, between Confluent's own serializer and deserializer."""

import json
import os
import time
from urllib.request import urlopen

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, topic_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.support.avro_data import ORDER_V1, ORDER_V2, framed, record
from tests.support.commands import Commands
from tests.support.registry import RegistryServer
from thalweg.broker.interface import Records
from thalweg.cli.tail import committed_records
from thalweg.testing.kafka import free_ports

USER = record("User", name="string")
APP = """
from dataclasses import dataclass
from thalweg.dsl import Avro, DeadLetter, Topic, Topology

@dataclass(frozen=True)
class User:
    name: str

@dataclass(frozen=True)
class Order:
    user: str
    cents: int
    {more}

KEY, ORDER = Avro(User, {user!r}), Avro(Order, {order!r})

def dearest(best: Order, order: Order) -> Order:
    return order if order.cents > best.cents else best

class Nothing:
    def __new__(cls):
        return Order("", 0{rest})

app = Topology("{name}")
orders = app.stream(Topic("{name}-in", key=KEY, value=ORDER), on_error=DeadLetter("{name}-bad"))
by_user = orders.group_by(lambda order: User(order.user), key=KEY, name="by-user")
by_user.aggregate(Nothing, dearest, serde=ORDER, name="dearest").to(Topic("{name}-out", key=KEY, value=ORDER))
"""
STRATEGY = {"subject.name.strategy": topic_subject_name_strategy}


class Shop:
    def __init__(self, thalweg, server, name):
        self.thalweg, self.server, self.name = thalweg, server, name
        self.client = SchemaRegistryClient({"url": server.url})
        for module, schema, more, rest in [("v1", ORDER_V1, "", ""), ("v2", ORDER_V2, "currency: str", ', ""')]:
            text = APP.format(name=name, user=json.dumps(USER), order=json.dumps(schema), more=more, rest=rest)
            (thalweg.folder / f"{module}.py").write_text(text)
        thalweg.env["THALWEG_SCHEMA_REGISTRY"] = server.url
        thalweg("topics", "v1:app", "--create", "--partitions", 3)

    def encoded(self, schema, orders, key_schema=USER):
        keys, values = (AvroSerializer(self.client, json.dumps(each), conf=STRATEGY) for each in (key_schema, schema))
        topic = f"{self.name}-in"
        return (
            [keys({"name": order["user"]}, SerializationContext(topic, MessageField.KEY)) for order in orders],
            [values(order, SerializationContext(topic, MessageField.VALUE)) for order in orders],
        )

    def produce(self, keys, values):
        self.thalweg.produce(f"{self.name}-in", Records(keys, values, [int(time.time() * 1000)] * len(keys)))

    def raw(self, suffix):
        found = committed_records(self.thalweg.broker, f"{self.name}-{suffix}")
        return [pair for each in found for pair in zip(each.records.keys, each.records.values, strict=True)]

    def results(self):
        read, topic = AvroDeserializer(self.client, conf=STRATEGY), f"{self.name}-out"
        key, value = (SerializationContext(topic, part) for part in (MessageField.KEY, MessageField.VALUE))
        return {read(name, key)["name"]: read(order, value) for name, order in self.raw("out")}

    def wait_for(self, *orders):
        expected = {order["user"]: order for order in orders}
        self.thalweg.wait_until(f"the results {expected}", lambda: self.results() == expected)


@pytest.fixture
def shop(kafka, unique, tmp_path):
    with RegistryServer() as server, Commands(tmp_path, kafka.address) as thalweg:
        yield Shop(thalweg, server, unique("shop"))


def order(user, cents, **more):
    return {"user": user, "cents": cents, **more}


def test_a_schema_change_with_a_lost_disk_and_then_a_lost_id(shop):
    thalweg = shop.thalweg
    shop.produce(*shop.encoded(ORDER_V1, [order("ann", 9), order("bob", 2)]))
    old = thalweg.instance("v1:app", "first")
    shop.wait_for(order("ann", 9), order("bob", 2))
    # A newer producer, whose keys have another schema id too, while the old code still runs.
    shop.produce(*shop.encoded(ORDER_V2, [order("bob", 3, currency="USD")], {**USER, "doc": "Who ordered."}))
    shop.wait_for(order("ann", 9), order("bob", 3))
    old.stop()

    shop.produce(*shop.encoded(ORDER_V1, [order("ann", 1)]))
    thalweg("send", "v2:app", f"{shop.name}-in", stdin="user,cents,currency\nbob,4,GBP\n")
    new = thalweg.instance("v2:app", "second")
    shop.wait_for(order("ann", 9, currency="EUR"), order("bob", 4, currency="GBP"))
    shown = {row["key"]["name"]: row["value"] for row in thalweg.tail("v2:app", f"{shop.name}-out")}
    assert shown == shop.results()

    shop.produce([None], [framed(404, b"\x00\x00")])
    assert "would not give schema 404" in new.wait(expect=1).log
    assert shop.raw("bad") == []


def test_an_outage_is_waited_out_and_damage_is_dead_lettered(shop):
    thalweg, server = shop.thalweg, shop.server
    seconds = float(os.environ.get("THALWEG_TEST_OUTAGE_SECONDS", 4))
    keys, [value] = shop.encoded(ORDER_V1, [order("ann", 1)])
    damaged = [b"\x01" + value[1:], value[:-1]]
    shop.produce(keys * 3, [*damaged, value])
    # At first the app can read, but cannot get an id to write with.
    server.fault, server.faulty_methods = 503, {"POST"}
    [port] = free_ports(1)
    instance = thalweg.instance("v1:app", "state", "--schema-registry-timeout", "1s", "--http", f"127.0.0.1:{port}")

    def status_shows_it():
        with urlopen(f"http://127.0.0.1:{port}/status", timeout=60) as response:
            return b"waiting: the schema registry" in response.read()

    thalweg.wait_until("retries", lambda: sum("-out-" in path for _, path in server.requests) > 1)
    server.fault, server.faulty_methods = None, {"GET", "POST"}
    shop.wait_for(order("ann", 1))

    for cents, fault in [(2, 503), (3, "hang")]:
        records = shop.encoded({**ORDER_V1, "doc": f"A new id, for {fault}."}, [order("ann", cents)])
        results, asked = len(shop.raw("out")), len(server.requests)
        server.fault, until = fault, time.monotonic() + seconds
        shop.produce(*records)
        thalweg.wait_until("retries", lambda a=asked, u=until: len(server.requests) > a + 1 and time.monotonic() > u)
        thalweg.wait_until("the status to show the outage", status_shows_it)
        assert len(shop.raw("out")) == results
        server.fault = None
        shop.wait_for(order("ann", cents))
    assert "waiting: the schema registry" in instance.stop().log
    assert "HTTP Request" not in instance.log
    assert [value for _, value in shop.raw("bad")] == damaged
