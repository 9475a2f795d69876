"""What the client relies on in a registry, on a real server and on the stand-in alike.

Every test that needs the real server is in this file, so that a run starts only one.
"""

import json
import os
import time
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pydantic
import pytest
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient, topic_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext, SerializationError

from tests.server.rig import Instance
from tests.support import messages
from tests.support.avro_data import ORDER_V1, ORDER_V2, OrderV1, OrderV2, framed, record, stops, wire
from tests.support.commands import Commands
from tests.support.real_registry import real_registry
from tests.support.registry import RegistryServer
from thalweg.broker.interface import Records
from thalweg.core.avro import Avro
from thalweg.core.codec import SerdeContext
from thalweg.core.errors import BadRecordError
from thalweg.dsl import JsonSchema, Protobuf

V1, V2 = json.dumps(ORDER_V1), json.dumps(ORDER_V2)
STRATEGY = {"subject.name.strategy": topic_subject_name_strategy}


class Site:
    """A registry, with Confluent's client of it in the part of other producers."""

    def __init__(self, url, auth_file=None):
        self.url, self.auth_file = url, auth_file and Path(auth_file)
        auth = {"basic.auth.user.info": self.auth_file.read_text().strip()} if auth_file else {}
        self.client = SchemaRegistryClient({"url": url, "timeout": 60, **auth})

    def register(self, subject, schema):
        return self.client.register_schema(subject, Schema(json.dumps(schema)))

    def serialize(self, topic, part, schema, value):
        return AvroSerializer(self.client, json.dumps(schema), conf=STRATEGY)(value, SerializationContext(topic, part))

    def close(self):
        self.client.close()


@pytest.fixture(scope="session")
def real(tmp_path_factory):
    if url := os.environ.get("THALWEG_TEST_REGISTRY"):
        with closing(Site(url, os.environ.get("THALWEG_TEST_REGISTRY_AUTH_FILE"))) as site:
            yield site
    else:
        with real_registry(tmp_path_factory.mktemp("registry")) as url, closing(Site(url)) as site:
            yield site


@pytest.fixture
def stand_in():
    with RegistryServer() as server, closing(Site(server.url)) as site:
        yield site


@pytest.fixture(params=["stand_in", pytest.param("real", marks=pytest.mark.slow)])
def site(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def registry(site, connect):
    """Opens a new client at each call."""
    return partial(connect, site.url, auth_file=site.auth_file)


@pytest.fixture
def topic(unique):
    return unique("thalweg-test")


def test_a_schema_change(registry, topic):
    old, new = Avro(OrderV1, V1), Avro(OrderV2, V2)
    first = wire(old, registry(), topic).encode(OrderV1("ann", 5))
    second = wire(new, registry(), topic).encode(OrderV2("bob", 6, "USD"))
    assert first[:5] != second[:5]
    assert wire(old, registry(register=False), topic).encode(OrderV1("ann", 5)) == first
    serde = wire(new, registry(), topic)
    assert [serde.decode(first), serde.decode(second)] == [OrderV2("ann", 5, "EUR"), OrderV2("bob", 6, "USD")]
    stops(lambda: registry().schema_id(f"{topic}-value", json.dumps(record("Order", cents="string"))), "HTTP 409")


def test_registering_can_be_forbidden(site, registry, topic):
    site.register(topic, ORDER_V1)
    stops(lambda: registry(register=False).schema_id(topic, V2), "--no-register-schemas")
    assert site.client.get_versions(topic) == [1]


def test_an_id_is_found_though_its_subject_is_not_the_topics(site, registry, topic):
    data = framed(site.register(f"{topic}.Order", ORDER_V1), b"\x06ann\x0a")
    assert wire(Avro(OrderV1, V1), registry(), topic).decode(data) == OrderV1("ann", 5)


def test_the_producers_ids_are_listed_without_registering(site, registry, topic):
    client = registry()
    assert client.producer_ids(topic, V1) == []
    ids = [site.register(topic, {**ORDER_V1, "connect.name": topic}), site.register(topic, ORDER_V2)]
    assert client.producer_ids(topic, V1) == ids
    assert client.producer_ids(topic, V2) == ids[::-1]
    assert site.client.get_versions(topic) == [1, 2]


@pytest.mark.parametrize(
    "data",
    [(42).to_bytes(8), b"\0" + (1).to_bytes(8) + b"\x06ann\x0a", b"\0\xf0abc"],
    ids=["long", "wide id", "negative"],
)
def test_what_cannot_be_an_id_makes_a_bad_record(registry, topic, data):
    with pytest.raises(BadRecordError, match="starts with a zero byte"):
        wire(Avro(OrderV1, V1), registry(), topic).decode(data)


def test_an_unknown_id_stops_the_app_unless_it_is_told_otherwise(registry, topic):
    data = framed(2**31 - 1, b"")
    stops(
        lambda: wire(Avro(OrderV1, V1), registry(), topic).decode(data), "2147483647.*--unknown-schema-ids bad-record"
    )
    with pytest.raises(BadRecordError, match="2147483647 is the id of no schema"):
        wire(Avro(OrderV1, V1), registry(stop_at_unknown_ids=False), topic).decode(data)


def test_bytes_are_what_confluents_serializers_make_of_them(site, registry, topic):
    theirs = site.serialize(topic, MessageField.VALUE, "bytes", b"abc")
    serde = wire(Avro(bytes, '"bytes"'), registry(), topic)
    assert serde.decode(theirs) == b"abc"
    read = AvroDeserializer(site.client, conf=STRATEGY)
    assert read(serde.encode(b"xyz"), SerializationContext(topic, MessageField.VALUE)) == b"xyz"


def test_a_namespace_may_have_hyphens(site, registry, topic):
    schema = {**ORDER_V1, "namespace": "db-1.shop"}
    data = site.serialize(topic, MessageField.VALUE, schema, {"user": "ann", "cents": 5})
    serde = wire(Avro(OrderV1, json.dumps(schema)), registry(register=False), topic)
    assert serde.encode(serde.decode(data)) == data


KEY = record("Key", id="long")
APP = """
from dataclasses import dataclass
from thalweg.dsl import Avro, Skip, Topic, Topology

@dataclass(frozen=True)
class Key:
    id: int

KEY = Avro(Key, {key!r})
app = Topology("{name}")
names = app.stream(Topic("{name}-users", key=KEY, value=str), on_error=Skip()).to_table(name="names")
visits = app.stream(Topic("{name}-visits", key=str, value=int)).group_by(Key, key=KEY, name="by-user")
visits.left_join(names, lambda _, name: name or "nobody").to(Topic("{name}-out", key=Key, value=str))
app.expose(names)
"""


@pytest.fixture
def thalweg(kafka, real, topic, tmp_path):
    with Commands(tmp_path, kafka.address) as thalweg:
        (tmp_path / "cdc.py").write_text(APP.format(name=topic, key=json.dumps(KEY)))
        thalweg.env["THALWEG_SCHEMA_REGISTRY"] = real.url
        thalweg.env["THALWEG_SCHEMA_REGISTRY_TIMEOUT"] = "30s"
        if real.auth_file:
            thalweg.env["THALWEG_SCHEMA_REGISTRY_AUTH_FILE"] = str(real.auth_file)
        thalweg("topics", "cdc:app", "--create", "--partitions", 3)
        yield thalweg


def produce(thalweg, topic, keys, values, age=0):
    thalweg.produce(topic, Records(keys, values, [int(time.time() * 1000) - age] * len(keys)))


def produce_users(thalweg, real, topic, count):
    """Writes keys as Debezium does, with a schema that the app's is not."""
    schema, users = {**KEY, "namespace": "db-1.users", "connect.name": "db-1.users.Key"}, f"{topic}-users"
    keys = [real.serialize(users, MessageField.KEY, schema, {"id": number}) for number in range(count)]
    produce(thalweg, users, keys, [b"user %d" % number for number in range(count)], age=60_000)


def test_keys_are_placed_by_their_own_id_and_nothing_is_registered(thalweg, real, topic):
    subject = f"{topic}-users-key"
    real.register(subject, KEY)  # The app's own schema is there, but no record has it.
    produce(thalweg, f"{topic}-users", [(1_700_000_000_000).to_bytes(8)], [b"A Java Long."], age=120_000)
    produce_users(thalweg, real, topic, 9)
    produce(thalweg, f"{topic}-visits", [None] * 9, [b"%d" % number for number in range(9)])
    assert "--unknown-schema-ids bad-record" in thalweg.drain("cdc:app", expect=1).log

    flags = "--unknown-schema-ids", "bad-record", "--http", "127.0.0.1:0"
    instance = Instance(thalweg.instance("cdc:app", "state", *flags), thalweg)
    thalweg.wait_until("the inputs", lambda: thalweg.caught_up(topic, f"{topic}-users"))
    for number in range(9):
        assert instance.answer(f"/stores/names?key=%7B%22id%22:{number}%7D").json["value"] == f"user {number}"
    thalweg.wait_until("the joins", lambda: len(thalweg.tail("cdc:app", f"{topic}-out")) == 9)
    assert real.client.get_versions(subject) == [1, 2]


def test_a_join_waits_for_the_producers_key_schema(thalweg, real, topic):
    produce(thalweg, f"{topic}-visits", [None], [b"1"])
    instance = thalweg.instance("cdc:app", "state")
    thalweg.wait_until("the wait to be told", lambda: "no schema yet for the keys" in instance.log)
    produce_users(thalweg, real, topic, 3)
    [joined] = thalweg.wait_until("the join", lambda: thalweg.tail("cdc:app", f"{topic}-out"))
    assert joined["key"] == {"id": 1}
    assert real.client.get_versions(f"{topic}-users-key") == [1]


@pytest.mark.parametrize(
    ("site", "message"),
    [
        *(
            pytest.param(site, message, marks=[pytest.mark.slow] * (site == "real"))
            for site in ("stand_in", "real")
            for message in (messages.First(id=7), messages.Second(item="é"), messages.Inner(count=2))
        ),
        # The real registry leaves the references out of a schema that is fetched by id, which Confluent's reader needs.
        ("stand_in", messages.Order(item="é", price={"cents": 3})),
    ],
    indirect=["site"],
)
def test_confluents_protobuf_serializers_and_ours_read_each_other(site, registry, topic, message):
    of, place = type(message), SerializationContext(topic, MessageField.VALUE)
    ours = Protobuf(of).on_topic(SerdeContext(topic, "value", registry()))
    written = ours.encode(message)
    site.client.clear_caches()
    assert ProtobufDeserializer(of, STRATEGY, site.client)(written, place) == message
    theirs = ProtobufSerializer(of, site.client, STRATEGY | {"auto.register.schemas": False})(message, place)
    assert theirs == written
    assert Protobuf(of).on_topic(SerdeContext(topic, "value", registry())).decode(theirs) == message


def test_we_read_protobuf_with_imports_that_confluents_serializer_registered(site, registry, topic):
    order = messages.Order(item="é", price={"cents": 3})
    theirs = ProtobufSerializer(messages.Order, site.client, STRATEGY)(
        order, SerializationContext(topic, MessageField.VALUE)
    )
    ours = Protobuf(messages.Order).on_topic(SerdeContext(topic, "value", registry()))
    assert ours.decode(theirs) == order
    assert ours.encode(order) == theirs


def test_protobuf_is_read_by_a_schema_that_was_registered_as_text(site, registry, topic):
    text = 'syntax = "proto3"; package shop; message Money { int64 cents = 1; } message OrderKey { int64 id = 1; }'
    header = b"\0" + site.client.register_schema(f"{topic}-value", Schema(text, "PROTOBUF")).to_bytes(4)
    ours = Protobuf(messages.OrderKey).on_topic(SerdeContext(topic, "value", registry()))
    assert ours.decode(header + b"\x02\x02\x08\x07") == messages.OrderKey(id=7)
    with pytest.raises(BadRecordError, match=r"shop\.Money"):
        ours.decode(header + b"\x00\x08\x07")


class Basket(pydantic.BaseModel):
    orders: list[OrderV1] = pydantic.Field(alias="Orders")


@dataclass
class Aisle:
    name: str
    parts: "list[Aisle]"


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (Basket(Orders=[]), {"Orders": []}),
        (Aisle("é", [Aisle("b", [])]), {"name": "é", "parts": [{"name": "b", "parts": []}]}),
    ],
)
def test_confluents_json_serializers_and_ours_read_each_other(site, registry, topic, value, plain):
    place = SerializationContext(topic, MessageField.VALUE)
    ours = JsonSchema(type(value)).on_topic(SerdeContext(topic, "value", registry()))
    written = ours.encode(value)
    assert JSONDeserializer(None, schema_registry_client=site.client, conf=STRATEGY)(written, place) == plain
    theirs = JSONSerializer(
        site.client.get_latest_version(f"{topic}-value").schema.schema_str, site.client, conf=STRATEGY
    )
    assert ours.decode(theirs(plain, place)) == value
    with pytest.raises(SerializationError):
        theirs(dict.fromkeys(plain, 3), place)
