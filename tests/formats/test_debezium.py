"""Debezium's change events as tables."""

import json
from dataclasses import dataclass, make_dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pydantic
import pytest

from tests.support.change_events import ROW, Events
from tests.support.commands import Commands
from thalweg.broker.interface import Records
from thalweg.core.codec import SerdeContext
from thalweg.core.errors import BadRecordError, ThalwegError
from thalweg.core.serdes import key_codec_of
from thalweg.dsl import Debezium, Topic, Topology, TopologyError
from thalweg.testing import Driver
from thalweg.testing.registry import MemoryRegistry

FORMS = ["json", "json with schema", "avro"]
RAW = Topic("orders", key=bytes, value=bytes)


@dataclass(frozen=True)
class Key:
    """Its fields are in another order than the table's."""

    id: int
    shop: str


@dataclass(frozen=True)
class Order:
    price: Decimal
    day: date
    at: datetime
    paid_at: datetime | None
    gift: bool


class OrderModel(pydantic.BaseModel):
    price: Decimal = pydantic.Field(lt=0)
    day: date
    at: pydantic.AwareDatetime
    paid_at: datetime | None
    is_gift: bool = pydantic.Field(alias="gift")


@dataclass(frozen=True)
class Note:
    note: str


def reader(of, registry=None, part="value"):
    codec = Debezium(of) if part == "value" else key_codec_of(Debezium(of))
    return codec.on_topic(SerdeContext("orders", part, registry))


@pytest.mark.parametrize("form", FORMS[1:])
@pytest.mark.parametrize("of", [Order, OrderModel])
def test_columns_become_what_the_class_declares(form, of):
    registry, noon = MemoryRegistry(), datetime(2024, 5, 1, 12, tzinfo=UTC)
    row = reader(of, registry).decode(Events(form, registry.schema_id).event("r", after=ROW))
    assert row == of(
        price=Decimal("-12.50"), day=date(2024, 5, 1), at=noon.replace(microsecond=1), paid_at=noon, gift=True
    )
    assert str(row.price) == "-12.50"


@pytest.mark.parametrize(
    ("logical", "value", "declared", "expected"),
    [
        ("time.Timestamp", -1, datetime, datetime(1969, 12, 31, 23, 59, 59, 999_000, tzinfo=UTC)),
        ("time.NanoTimestamp", 2_000, datetime, datetime(1970, 1, 1, microsecond=2, tzinfo=UTC)),
        ("time.MicroTimestamp", 5, int, 5),
        ("time.MicroTime", 3_600_000_000, time, time(1)),
        ("time.MicroDuration", 10**12, timedelta, timedelta(seconds=10**6)),
        ("data.VariableScaleDecimal", {"scale": 1, "value": "AQA="}, Decimal, Decimal("25.6")),
        ("data.VariableScaleDecimal", {"scale": 1, "value": "AQA="}, float, 25.6),
        ("data.Json", '{"a": [1]}', dict[str, list[int]], {"a": [1]}),
        ("data.Other", 0.1, Decimal, Decimal("0.1")),
        ("data.Other", "-12.50", Decimal, Decimal("-12.50")),
        ("data.Other", [0.1], list[float], [0.1]),
        ("data.Other", "AQA=", bytes, b"\1\0"),
    ],
)
def test_each_logical_type_is_read(logical, value, declared, expected):
    row = {"type": "struct", "field": "after", "fields": [{"field": "c", "name": f"io.debezium.{logical}"}]}
    event = {"schema": {"fields": [row, {"field": "op"}]}, "payload": {"op": "c", "after": {"c": value}}}
    found = reader(make_dataclass("Row", [("c", declared)])).decode(json.dumps(event).encode()).c
    assert (found, type(found)) == (expected, type(expected))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", ["table", "global_table"])
def test_a_table_follows_inserts_updates_and_deletes(form, kind):
    app = Topology("app")
    table = getattr(app, kind)(Topic("orders", key=Key, value=Debezium(Note)), name="orders")
    app.stream(Topic("other", key=str, value=str)).peek(print)
    with Driver(app) as driver:
        events = Events(form, driver._registry.schema_id)
        for event, expected in [
            (events.event("c", after=ROW | {"note": "one"}), Note("one")),
            (events.event("u", ROW, ROW | {"note": "two"}), Note("two")),
            (events.event("d", ROW), None),
            (None, None),
            (events.event("r", after=ROW | {"note": "three"}), Note("three")),
        ]:
            driver.send(RAW, events.key("é", 1), event)
            assert driver.query(table, Key(1, "é")) == expected
        driver.restart(lose_disk=True)
        assert driver.query(table, Key(1, "é")) == Note("three")


@pytest.mark.parametrize("form", FORMS)
def test_keys_are_spelt_as_the_connector_does_whatever_the_order_of_their_fields(form):
    registry = MemoryRegistry()
    events = Events(form, registry.schema_id)
    _, spell = reader(Key, registry, "key").as_produced(events.key("a", 1), register=False)
    assert spell(Key(77, 'é"\n')) == events.key('é"\n', 77)


def test_a_key_of_one_column_may_be_that_column():
    for of, sample, key, spelt in [(int, b'{"id":1}', 2, b'{"id":2}'), (str, b'{"sku":"a"}', "b", b'{"sku":"b"}')]:
        keys = reader(of, part="key")
        assert keys.as_produced(sample, register=False)[1](key) == spelt
        assert keys.decode(spelt) == key


def test_a_key_that_cannot_be_spelt_is_refused_only_when_it_must_be_placed():
    keys = reader(date, part="key")
    assert keys.decode(b'{"day":1}') == date(1970, 1, 2)
    with pytest.raises(ThalwegError, match="as an int"):
        keys.as_produced(b'{"day":1}', register=False)[1](date(1970, 1, 2))
    assert reader(int, part="key").as_produced(b'{"day":1}', register=False)[1](1) == b'{"day":1}'


@pytest.mark.parametrize(
    ("of", "part", "data", "words"),
    [
        (Note, "value", Events("json").event("t"), "skipped.operations=t"),
        (Note, "value", Events("json").event("m"), "has no row"),
        (Note, "value", b'{"note":"flat"}', "give the row's class alone"),
        (Note, "value", Events("json").event("u", after={"note": "__debezium_unavailable_value"}), "REPLICA IDENTITY"),
        (
            make_dataclass("Row", [("at", datetime)]),
            "value",
            Events("json").event("c", after=ROW),
            "schemas.enable=true",
        ),
        (make_dataclass("Row", [("price", Decimal)]), "value", Events("json").event("c", after=ROW), "mode=string"),
        (make_dataclass("Row", [("id", int)]), "key", Events("json").key("a", 1), r"lacks the columns \['shop'\]"),
        (int, "key", Events("json").key("a", 1), "give a class with those fields"),
    ],
)
def test_what_would_be_misread_is_a_bad_record(of, part, data, words):
    with pytest.raises(BadRecordError, match=words):
        reader(of, part=part).decode(data)


def test_a_row_that_may_be_none_is_refused():
    with pytest.raises(TopologyError, match="leave out None"):
        Debezium(Order | None)


def test_the_driver_sends_rows_as_events():
    orders, asked = Topic("orders", key=Debezium(str), value=Debezium(Order)), Topic("asked", key=bytes, value=str)
    out, app = Topic("out", key=str, value=Order), Topology("app")
    app.stream(asked).group_by(str, key=str, name="by").join(app.table(orders, name="t"), lambda _, row: row).to(out)
    order = Order(Decimal("1.50"), date(2024, 5, 1), datetime(2024, 5, 1, tzinfo=UTC), None, False)
    with Driver(app, partitions=3) as driver:
        for name in "abcdef":
            driver.send(orders, name, order)
            driver.send(asked, None, name)
        assert driver.read(out) == [(name, order) for name in "abcdef"]


APP = """
import pydantic
from thalweg.dsl import *

class Key(pydantic.BaseModel, frozen=True):
    id: int
    shop: str

class Note(pydantic.BaseModel):
    text: str = pydantic.Field(alias="note")

class Visit(pydantic.BaseModel):
    order: int = pydantic.Field(validation_alias="orderId", lt=100)

app = Topology("{name}")
notes = app.table(Topic("{name}-orders", key=Key, value=Debezium(Note)), name="notes")
visits = app.stream(Topic("{name}-visits", key=bytes, value=Visit))
by_order = visits.group_by(lambda visit: Key(id=visit.order, shop="é"), key=Key, name="by-order")
by_order.join(notes, lambda _, note: note).to(Topic("{name}-out", key=Key, value=Note))
"""


def test_on_kafka_a_join_learns_the_keys_spelling_from_a_table_that_starts_empty(kafka, unique, tmp_path):
    name, events = unique(), Events("json with schema")
    (tmp_path / "cdc.py").write_text(APP.format(name=name))
    (tmp_path / "visits.csv").write_text("Order ID\n" + "".join(f"{number}\n" for number in range(9)))
    (tmp_path / "bad.csv").write_text("orderId\n1\n100\n")
    with Commands(tmp_path, kafka.address) as thalweg:
        thalweg("topics", "cdc:app", "--create", "--partitions", 3)
        assert "less than 100" in thalweg("send", "cdc:app", f"{name}-visits", "bad.csv", expect=1).log
        instance = thalweg.instance("cdc:app", "state")
        thalweg.wait_until("the start", lambda: thalweg.shares(name))
        keys = [events.key("é", number) for number in range(9)]
        values = [events.event("c", after=ROW | {"id": number, "note": f"n{number}"}) for number in range(9)]
        thalweg.produce(f"{name}-orders", Records(keys, values, [int(datetime.now().timestamp() * 1000)] * 9))
        thalweg.wait_until("the table", lambda: thalweg.caught_up(name, f"{name}-orders"))
        thalweg("send", "cdc:app", f"{name}-visits", "visits.csv")
        thalweg.wait_until("the joins", lambda: len(thalweg.tail("cdc:app", f"{name}-out")) == 9)
        instance.stop()
        joined = {row["key"]["id"]: row["value"] for row in thalweg.tail("cdc:app", f"{name}-out")}
    assert joined == {number: {"note": f"n{number}"} for number in range(9)}
