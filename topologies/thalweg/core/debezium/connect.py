"""Reads and writes what Kafka Connect's converters do: JSON with or without its schema, and a registry's Avro."""

import json
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import lru_cache
from io import BytesIO
from typing import Any, Final, NamedTuple

import msgspec

from thalweg.core.codec import SerdeContext
from thalweg.core.debezium.columns import ColumnType
from thalweg.core.errors import BadRecordError
from thalweg.core.extras import require_extra
from thalweg.core.framing import HEADER_SIZE, refuse_transforms, registry_at, schema_id_in, subject_at
from thalweg.core.json_spelling import JsonSpelling

_SCHEMA_FIRST: Final = b'{"schema":'
_PAYLOAD: Final = b',"payload":'


class Payload(NamedTuple):
    data: Any
    columns: Mapping[str, ColumnType]
    """Those of the row in an envelope, or of the key. There are none if the record has no schema."""


class _WithSchema(msgspec.Struct, forbid_unknown_fields=True):
    schema: msgspec.Raw
    payload: msgspec.Raw


_plain: Final = msgspec.json.Decoder(float_hook=Decimal).decode
_with_schema: Final = msgspec.json.Decoder(_WithSchema).decode


class ConnectFormat:
    """Reads the keys or the values of one topic. JSON never starts with a zero byte, and Avro always does."""

    def __init__(self, place: SerdeContext) -> None:
        self._place = place
        self._avro: dict[bytes, tuple[Any, Mapping[str, ColumnType]]] = {}

    def read(self, data: bytes) -> Payload:
        if data[:1] == b"\0":
            return self._read_avro(data)
        try:
            parts = _with_schema(data)
        except msgspec.ValidationError:
            return Payload(_plain(data), {})
        return Payload(_plain(parts.payload), _json_columns(bytes(parts.schema)))

    def writer_like(self, sample: bytes) -> tuple[str, Callable[[Any], bytes]]:
        """Returns a name for the way in which `sample` is written, and a function that writes plain data so."""
        if sample[:1] != b"\0":
            start, found, payload = sample.rpartition(_PAYLOAD)
            wrapped = bool(found) and start.startswith(_SCHEMA_FIRST)
            spelling = JsonSpelling.of(payload[:-1] if wrapped else sample)
            before, after, write = (start + found) * wrapped, b"}" * wrapped, spelling.writer()
            return spelling.name + ", and their schema" * wrapped, lambda data: before + write(data) + after
        from fastavro import schemaless_writer

        header = sample[:HEADER_SIZE]
        schema, _ = self._avro_schema(header)

        def write_avro(data: Any) -> bytes:
            schemaless_writer(stream := BytesIO(), schema, data)
            return header + stream.getvalue()

        return f"schema {schema_id_in(header)}", write_avro

    def _read_avro(self, data: bytes) -> Payload:
        schema, columns = self._avro_schema(data[:HEADER_SIZE])
        from fastavro import schemaless_reader

        stream = BytesIO(data[HEADER_SIZE:])
        try:
            datum = schemaless_reader(stream, schema)
        except Exception:
            raise BadRecordError("the Avro data is cut off or damaged") from None
        if rest := stream.read():
            raise BadRecordError(f"{len(rest)} bytes are left after the Avro data, so it is not of the schema it names")
        return Payload(datum, columns)

    def _avro_schema(self, header: bytes) -> tuple[Any, Mapping[str, ColumnType]]:
        if header not in self._avro:
            schema_id = schema_id_in(header)
            registry = registry_at(self._place, "Avro")
            require_extra("avro", "Debezium in Avro", "avro", "fastavro")
            from fastavro import parse_schema

            found = registry.schema(subject_at(self._place), schema_id)
            refuse_transforms(found, schema_id)
            # Without Avro's logical types, values arrive as they do in JSON.
            schema = json.loads(found.text, object_hook=_without_logical_type)
            self._avro[header] = parse_schema(schema), _avro_columns(schema)
        return self._avro[header]


@lru_cache(maxsize=256)
def _json_columns(schema: bytes) -> Mapping[str, ColumnType]:
    try:
        fields = {field["field"]: field for field in (msgspec.json.decode(schema) or {}).get("fields", ())}
        if fields.keys() >= {"after", "op"}:
            fields = {field["field"]: field for field in fields["after"]["fields"]}
        return {name: ColumnType.of(field.get("name"), field.get("parameters")) for name, field in fields.items()}
    except (AttributeError, KeyError, TypeError, ValueError):
        raise BadRecordError("its schema is not one of Kafka Connect's") from None


def _without_logical_type(part: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in part.items() if name != "logicalType"}


def _avro_columns(schema: Any) -> Mapping[str, ColumnType]:
    fields = _avro_fields(schema)
    if fields.keys() >= {"after", "op"}:
        # The row's record is defined where it first occurs, and only named after that.
        fields = _avro_fields(fields.get("before")) or _avro_fields(fields["after"])
    return {name: _avro_column(type_) for name, type_ in fields.items()}


def _avro_fields(schema: Any) -> dict[str, Any]:
    declared = schema.get("fields", ()) if isinstance(schema, dict) else ()
    return {field["name"]: _not_null(field["type"]) for field in declared}


def _not_null(type_: Any) -> Any:
    return next((each for each in type_ if each != "null"), "null") if isinstance(type_, list) else type_


def _avro_column(type_: Any) -> ColumnType:
    if isinstance(type_, str):
        return ColumnType.of(type_, None)
    return ColumnType.of(type_.get("connect.name"), type_.get("connect.parameters"))
