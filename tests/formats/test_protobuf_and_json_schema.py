"""`Protobuf` and `JsonSchema` in apps. Their contract with a real registry is in test_registry_contract.py."""

import json
from dataclasses import dataclass

import pytest
from google.protobuf.empty_pb2 import Empty

from tests.support import messages
from tests.support.messages import Line, Order, OrderKey
from thalweg.core.codec import SerdeContext
from thalweg.core.errors import BadRecordError, RefusedError
from thalweg.core.protobuf.descriptors import message_names
from thalweg.core.serdes import key_codec_of
from thalweg.dsl import JsonSchema, Protobuf, Topic, Topology, TopologyError
from thalweg.server.display import as_json
from thalweg.server.lookups import parse_key
from thalweg.testing import Driver
from thalweg.testing.registry import MemoryRegistry

TEA = Order(item="tea", price={"cents": 300}, lines=[{"count": 2}])


@dataclass(frozen=True)
class Place:
    city: str
    floor: int = 0


def on_topic(serde, registry, part="value"):
    return serde.on_topic(SerdeContext("t", part, registry))


@pytest.mark.parametrize(
    ("keys", "key", "values", "value"),
    [
        (Protobuf(OrderKey), lambda n: OrderKey(id=n), Protobuf(Order), TEA),
        (Protobuf(OrderKey, registry=False), lambda n: OrderKey(id=n), Protobuf(Order, registry=False), Order()),
        (JsonSchema(Place), lambda n: Place("é", n), JsonSchema(list[Place]), [Place("Oslo")]),
    ],
)
def test_they_are_keys_and_values_of_tables_shuffles_and_outputs(keys, key, values, value):
    rows, asked = Topic("rows", key=keys, value=values), Topic("asked", key=bytes, value=int)
    out, app = Topic("out", key=keys, value=values), Topology("app")
    table = app.table(rows, name="rows")
    app.stream(asked).group_by(key, key=keys, name="by").join(table, lambda _, row: row).to(out)
    with Driver(app, partitions=3) as driver:
        for number in range(8):
            driver.send(rows, key(number), value)
        driver.restart(lose_disk=True)
        for number in range(8):
            driver.send(asked, None, number)
        assert driver.read(out) == [(key(number), value) for number in range(8)]
        assert driver.query(table, key(3)) == value


def test_a_message_of_another_type_is_a_bad_record():
    registry = MemoryRegistry()
    data = on_topic(Protobuf(Line), registry).encode(Line(count=2))
    assert data[5:] == b"\x04\x02\x00" + Line(count=2).SerializeToString()
    with pytest.raises(BadRecordError, match=r"is shop.Order.Line of schema 1, and not shop.OrderKey"):
        on_topic(Protobuf(OrderKey), registry).decode(data)
    with pytest.raises(BadRecordError, match="which is PROTOBUF, not JSON"):
        on_topic(JsonSchema(Place), registry).decode(data)
    for damaged in (data[:3], data[:5], data[:6], data[:5] + b"\x01\x00", data + b"\xff", b"{}"):
        with pytest.raises(BadRecordError):
            on_topic(Protobuf(Line), registry).decode(damaged)


def test_messages_are_found_in_a_schemas_text():
    text = """
        // message Gone {}
        syntax = "proto3"; package a.b; option (x) = { message: "message Quoted {" };
        enum Kind { NONE = 0; }
        message One { string message = 1; /* message Hidden { */ oneof which { int32 n = 2; } message Inner {} }
        message Two { enum Sort { A = 0; } message Deep { message Deeper {} } message Next {} }
    """
    assert message_names(text) == {
        (0,): "a.b.One", (0, 0): "a.b.One.Inner", (1,): "a.b.Two", (1, 0): "a.b.Two.Deep",
        (1, 0, 0): "a.b.Two.Deep.Deeper", (1, 1): "a.b.Two.Next",
    }  # fmt: skip


@pytest.mark.parametrize(
    ("old", "new", "refusal"),
    [
        ('name: "item"', 'name: "product"', None),
        ("nested_type", 'field { name: "note" number: 9 type: TYPE_STRING label: LABEL_OPTIONAL } nested_type', None),
        ("TYPE_STRING", "TYPE_INT64", "1 was string and is now int64"),
        ("number: 1 type: TYPE_STRING", "number: 7 type: TYPE_STRING", r"\.1 is gone"),
    ],
)
def test_an_upgrade_is_judged_by_the_fields_numbers(old, new, refusal):
    def version(order):
        app, topic = Topology("app"), Topic("orders", key=str, value=Protobuf(order))
        return app, topic, app.table(topic, name="orders")

    app, topic, _ = version(Order)
    with Driver(app) as driver:
        driver.send(topic, "k", TEA)
        app, _, table = version(messages.classes(messages.ORDERS.replace(old, new))[1])
        if refusal:
            with pytest.raises(RefusedError, match=refusal):
                driver.restart(app=app)
        else:
            driver.restart(app=app, lose_disk=True)
            assert driver.query(table, "k").SerializeToString() == TEA.SerializeToString()


def test_people_read_and_write_messages_as_json():
    assert json.loads(as_json(TEA)) == {"item": "tea", "price": {"cents": "300"}, "lines": [{"count": 2}]}
    assert parse_key(Protobuf(OrderKey), b'{"id": 7}')[0] == OrderKey(id=7)
    with pytest.raises(ValueError, match="no field named"):
        parse_key(Protobuf(OrderKey), b'{"ID": 7}')


@pytest.mark.parametrize("sample", [b'{"floor":1,"city":"\xc3\xa9"}', b'{"floor": 1, "city": "\\u00e9"}'])
def test_json_keys_are_placed_as_their_producer_spells_them(sample):
    header = b"\0\0\0\0\x09"
    _, spell = on_topic(key_codec_of(JsonSchema(Place)), MemoryRegistry(), "key").as_produced(
        header + sample, register=False
    )
    assert spell(Place("é", 1)) == header + sample


def test_a_value_is_checked_against_the_schema_that_it_is_written_with():
    schema = json.dumps({"type": "object", "properties": {"floor": {"maximum": 5}}})
    serde = on_topic(JsonSchema(Place, schema=schema), MemoryRegistry())
    assert serde.decode(serde.encode(Place("Oslo", 5))) == Place("Oslo", 5)
    with pytest.raises(BadRecordError, match=r"at \$.floor: 6 is greater"):
        serde.encode(Place("Oslo", 6))


def test_mistakes_are_named():
    for make, words in [
        (lambda: Protobuf(Place), "give a message class"),
        (lambda: Protobuf(Empty()), "given an instance of Empty; give a message class"),
        (lambda: Protobuf(Order, registry=False, subject="s"), "have no subject"),
        (lambda: JsonSchema(Place, schema='{"type": 3}'), "not the JSON text of a schema"),
        (lambda: Topic("t", key=str, value=Order), r"Protobuf\(Order\)"),
    ]:
        with pytest.raises(TopologyError, match=words):
            make()
    with pytest.raises(RefusedError, match="give --schema-registry"):
        on_topic(Protobuf(Order), None)
