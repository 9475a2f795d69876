"""The Avro job's schemas, and the registry's wire format written without thalweg, so that it can judge thalweg."""

import io
import json
from collections.abc import Callable, Mapping
from typing import Any, Final

import fastavro


def _record(name: str, **fields: str) -> str:
    return json.dumps({"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]})


CLICK: Final = _record("Click", id="long", user="string", product="string", page="string", cents="long", at="long")
PRICED: Final = _record("Priced", id="long", product="string", cents="long")

_FRAME: Final = 5


def encoder(schema: str, schema_id: int) -> Callable[[Mapping[str, object]], bytes]:
    parsed = fastavro.parse_schema(json.loads(schema))
    frame = schema_id.to_bytes(_FRAME)  # a zero, then the id

    def encode(row: Mapping[str, object]) -> bytes:
        body = io.BytesIO()
        fastavro.schemaless_writer(body, parsed, row)
        return frame + body.getvalue()

    return encode


def decoder(schema: str) -> Callable[[bytes], Any]:
    parsed = fastavro.parse_schema(json.loads(schema))
    return lambda data: fastavro.schemaless_reader(io.BytesIO(data[_FRAME:]), parsed, None)
