"""A schema registry in memory, so that `Driver` needs none."""

import json
from collections.abc import Sequence

from thalweg.core.codec import SchemaKind, SchemaPart, WriterSchema
from thalweg.core.errors import BadRecordError, ThalwegError


class MemoryRegistry:
    """A `Registry` that gives each distinct schema an id, whatever its subject, and never checks compatibility."""

    is_shared = False

    def __init__(self) -> None:
        self._ids: dict[str, int] = {}
        self._schemas: dict[int, tuple[SchemaKind, str]] = {}
        self._subjects: dict[str, dict[int, None]] = {}

    def schema(self, subject: str, schema_id: int, kind: SchemaKind = "AVRO") -> WriterSchema:
        if schema_id == 0:
            raise BadRecordError("the data starts with a zero byte, but no schema id follows")
        if schema_id not in self._schemas:
            raise ThalwegError(
                f"the schema registry has no schema with id {schema_id}; send the record through its serde"
            )
        found, text = self._schemas[schema_id]
        if found != kind:
            raise BadRecordError(f"the data names schema {schema_id}, which is {found}, not {kind}")
        return WriterSchema(text)

    def schema_id(
        self, subject: str, schema: str, kind: SchemaKind = "AVRO", imports: Sequence[SchemaPart] = ()
    ) -> int:
        schema_id = self._ids.setdefault(schema if kind == "PROTOBUF" else _spelling(schema), len(self._ids) + 1)
        self._schemas.setdefault(schema_id, (kind, schema))
        self._subjects.setdefault(subject, {})[schema_id] = None
        return schema_id

    def producer_ids(self, subject: str, schema: str) -> list[int]:
        own = self._ids.get(_spelling(schema))
        return sorted(self._subjects.get(subject, ()), key=lambda schema_id: schema_id != own)


def _spelling(schema: str) -> str:
    return json.dumps(json.loads(schema, strict=False), sort_keys=True)
