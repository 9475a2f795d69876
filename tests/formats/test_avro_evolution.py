"""Records and state written under one schema, and read under another."""

import json
from dataclasses import make_dataclass
from datetime import date
from decimal import Decimal

import pytest

from tests.support.avro_data import ORDER_V1, ORDER_V2, OrderV1, OrderV2, enum, logical, record, wire, written
from thalweg.core.avro import Avro, upgrade_problems
from thalweg.core.errors import BadRecordError
from thalweg.testing.registry import MemoryRegistry

CENTS = logical("bytes", "decimal", precision=6, scale=2)


def untyped(schema):
    return Avro(dict, json.dumps(schema))


def resolved(writer, datum, reader):
    registry = MemoryRegistry()
    return wire(untyped(reader), registry).decode(written(registry, writer, datum))


def box(schema):
    return record("Box", item=schema)


def test_older_and_newer_records_are_resolved():
    registry = MemoryRegistry()
    old, new = Avro(OrderV1, json.dumps(ORDER_V1)), Avro(OrderV2, json.dumps(ORDER_V2))
    assert wire(new, registry).decode(wire(old, registry).encode(OrderV1("ann", 5))) == OrderV2("ann", 5, "EUR")
    assert wire(old, registry).decode(wire(new, registry).encode(OrderV2("ann", 5, "USD"))) == OrderV1("ann", 5)


RENAMED = {
    "type": "record",
    "name": "Crate",
    "aliases": ["Box"],
    "fields": [{"name": "thing", "type": "int", "aliases": ["item"]}],
}
KEEPS_STATE = [
    (box("int"), 3, box("double"), {"item": 3.0}),
    (box("int"), 3, box(["null", "long"]), {"item": 3}),
    (box("int"), 3, RENAMED, {"thing": 3}),
    (box("int"), 1, box(logical("int", "date")), {"item": date(1970, 1, 2)}),
    (box(enum("E", "A", "B")), "B", box(enum("E", "C", "A", default="C")), {"item": "C"}),
    (box(["int", "string"]), "x", box(["null", "string", "boolean", "int"]), {"item": "x"}),
    (box("int"), 3, record("Box", price=(CENTS, "\u00ff")), {"price": Decimal("-0.01")}),
    (box("int"), 3, record("Box", either=(["string", "int"], "x")), {"either": "x"}),
    (box("int"), 3, record("Box", inner=(record("In", a="int", b=("int", 2)), {"a": 1})), {"inner": {"a": 1, "b": 2}}),
]
TOPICS_ONLY = [
    (box("string"), "é", box("bytes"), {"item": "é".encode()}),
    (box("int"), 3, box(["string", "long"]), {"item": 3}),
    (box(["int", "long"]), 3, box("long"), {"item": 3}),
    (box(["int", "string"]), 3, box(["string", "double"]), {"item": 3.0}),
    (box(["null", "int"]), 3, box("int"), {"item": 3}),
]


@pytest.mark.parametrize(("writer", "item", "reader", "expected"), KEEPS_STATE + TOPICS_ONLY)
def test_resolution(writer, item, reader, expected):
    assert repr(resolved(writer, {"item": item}, reader)) == repr(expected)


@pytest.mark.parametrize(("old", "item", "new", "expected"), KEEPS_STATE)
def test_an_upgrade_that_is_allowed_opens_old_state(old, item, new, expected):
    assert upgrade_problems(untyped(old).describe(), untyped(new).describe()) == []
    assert repr(untyped(new).decode(untyped(old).encode({"item": item}))) == repr(expected)


UNREADABLE = [
    (box(["null", "int"]), None, box("int"), "Box.item was written as null"),
    (box("long"), 3, box("int"), "written as long, which cannot be read as int"),
    (box(CENTS), Decimal("1.00"), box({**CENTS, "scale": 3}), "decimal with scale 2"),
    (box(logical("int", "date")), date(2024, 3, 1), box(logical("long", "timestamp-millis")), r"int \(date\)"),
    (box(enum("E", "A", "B")), "B", box(enum("E", "A")), "'B' is not one of"),
    (box("int"), 3, record("Box", item="int", more="int"), "lacks the field Box.more"),
    (box("int"), 3, record("Other", item="int"), "written as record Box"),
]


@pytest.mark.parametrize(("writer", "item", "reader", "message"), UNREADABLE)
def test_what_cannot_be_resolved_is_a_bad_record(writer, item, reader, message):
    with pytest.raises(BadRecordError, match=message):
        resolved(writer, {"item": item}, reader)


@pytest.mark.parametrize(("old", "new"), [(case[0], case[2]) for case in TOPICS_ONLY + UNREADABLE])
def test_an_upgrade_that_would_misread_state_is_reported(old, new):
    assert upgrade_problems(untyped(old).describe(), untyped(new).describe())


def test_what_older_state_may_need_cannot_be_dropped():
    for old, new in [(RENAMED, record("Crate", thing="int")), (box(("int", 0)), box("int"))]:
        [problem] = upgrade_problems(untyped(old).describe(), untyped(new).describe())
        assert "loses an alias or its default" in problem


def test_a_named_type_is_resolved_where_it_is_kept_and_passed_over_where_it_is_not():
    writer = record("Box", dropped=record("In", item="string"), kept="In")
    reader = record("Box", kept=record("In", item="bytes"))
    assert resolved(writer, {"dropped": {"item": "a"}, "kept": {"item": "b"}}, reader) == {"kept": {"item": b"b"}}


def test_a_topic_can_follow_more_changes_than_a_store():
    old, new = untyped(box("string")).describe(), untyped(box("bytes")).describe()
    assert upgrade_problems(old, new, stored=False) == []
    assert upgrade_problems(old, untyped(box("int")).describe(), stored=False)


def test_a_new_field_needs_a_default_even_if_its_enum_has_one():
    new = record("Box", item="int", kind=enum("E", "A", default="A"))
    assert upgrade_problems(untyped(box("int")).describe(), untyped(new).describe())


def test_a_keys_schema_may_change_only_in_what_leaves_its_bytes_alone():
    old = untyped(ORDER_V1).describe()
    assert upgrade_problems(old, untyped({**ORDER_V1, "doc": "An order."}).describe(), key=True) == []
    assert upgrade_problems(old, untyped(ORDER_V2).describe(), key=True)
    assert upgrade_problems(old, untyped(record("Order", cents="long", user="string")).describe(), key=True)


def test_records_do_not_share_a_default():
    tagged = make_dataclass("Box", [("tags", list[str])])
    registry = MemoryRegistry()
    serde = wire(Avro(tagged, json.dumps(record("Box", tags=({"type": "array", "items": "string"}, [])))), registry)
    data = written(registry, record("Box"), {})
    serde.decode(data).tags.append("changed")
    assert serde.decode(data).tags == []
