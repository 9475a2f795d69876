"""Change events in the shapes that Debezium's manual gives, for a table `orders` whose key is (shop, id)."""

import base64
import io
import json

import fastavro

COLUMNS = {
    # Name: Connect's type, Avro's, the logical name, and its parameters.
    "shop": ("string", "string", None, None),
    "id": ("int32", "int", None, None),
    "price": ("bytes", "bytes", "org.apache.kafka.connect.data.Decimal", {"scale": "2"}),
    "day": ("int32", "int", "io.debezium.time.Date", None),
    "at": ("int64", "long", "io.debezium.time.MicroTimestamp", None),
    "paid_at": ("string", "string", "io.debezium.time.ZonedTimestamp", None),
    "gift": ("int16", "int", None, None),
    "note": ("string", "string", None, None),
}
ROW = {
    "shop": "é", "id": 1, "price": (-1250).to_bytes(2, signed=True), "day": 19_844, "at": 1_714_564_800_000_001,
    "paid_at": "2024-05-01T12:00:00Z", "gift": 1, "note": "unused",
}  # fmt: skip


def _compact(data):
    return json.dumps(
        data, separators=(",", ":"), ensure_ascii=False, default=lambda b: base64.b64encode(b).decode()
    ).encode()


def _connect_struct(names, **more):
    fields = [
        {
            "type": kind,
            "optional": True,
            **({"name": logical} if logical else {}),
            **({"parameters": given} if given else {}),
            "field": name,
        }
        for name, (kind, _, logical, given) in COLUMNS.items()
        if name in names
    ]
    return {"type": "struct", "fields": fields, "optional": False, **more}


def _avro_record(record, names):
    def typed(_, kind, logical, given):
        decimal = {"logicalType": "decimal", "scale": 2, "precision": 9, "connect.parameters": given} if given else {}
        return {"type": kind, "connect.name": logical, **decimal} if logical else kind

    return {
        "type": "record",
        "name": record,
        "namespace": "db.public.orders",
        "fields": [{"name": name, "type": ["null", typed(*COLUMNS[name])]} for name in names],
    }


class Events:
    """Writes keys and events in one of the forms "json", "json with schema" and "avro"."""

    def __init__(self, form, register=None, topic="orders"):
        self._form, self._register, self._topic = form, register, topic

    def key(self, shop, number):
        key = {"shop": shop, "id": number}
        return self._write(key, "key", _connect_struct(key), _avro_record("Key", key))

    def event(self, operation, before=None, after=None):
        rows = [_connect_struct(COLUMNS, field=name) for name in ("before", "after")]
        connect = {"type": "struct", "fields": [*rows, {"type": "string", "field": "op"}]}
        fields = [
            {"name": "before", "type": ["null", _avro_record("Value", COLUMNS)]},
            {"name": "after", "type": ["null", "db.public.orders.Value"]},
            {"name": "op", "type": "string"},
        ]
        avro = {"type": "record", "name": "Envelope", "fields": fields}
        return self._write({"before": before, "after": after, "op": operation}, "value", connect, avro)

    def _write(self, payload, part, connect, avro):
        if self._form != "avro":
            return _compact(payload if self._form == "json" else {"schema": connect, "payload": payload})
        fastavro.schemaless_writer(stream := io.BytesIO(), fastavro.parse_schema(avro), payload)
        return b"\0" + self._register(f"{self._topic}-{part}", json.dumps(avro)).to_bytes(4) + stream.getvalue()
