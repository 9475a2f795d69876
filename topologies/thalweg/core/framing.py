"""What a schema registry's serializers put before each key or value: a zero byte, and the schema's id in four."""

from typing import Final

from thalweg.core.codec import Registry, SerdeContext, WriterSchema
from thalweg.core.errors import BadRecordError, RefusedError, ThalwegError

HEADER_SIZE: Final = 5


def header_of(schema_id: int) -> bytes:
    return b"\0" + schema_id.to_bytes(4)


def schema_id_in(header: bytes) -> int:
    if header[:1] not in (b"", b"\0"):
        raise BadRecordError(
            f"the data starts with the byte {header[0]:#04x}, not with the schema registry's magic byte 0x00"
        )
    if len(header) < HEADER_SIZE:
        raise BadRecordError(f"the data is cut off: {len(header)} bytes cannot hold a magic byte and a schema id")
    if (schema_id := int.from_bytes(header[1:], signed=True)) < 0:
        raise BadRecordError("the data starts with a zero byte, but what follows is negative, and so no schema id")
    return schema_id


def registry_at(place: SerdeContext, format: str) -> Registry:
    if place.registry is None:
        raise RefusedError(f"the {place.part}s of topic {place.topic!r} are {format}; give --schema-registry URL")
    return place.registry


def subject_at(place: SerdeContext, given: str | None = None) -> str:
    return given or f"{place.topic}-{place.part}"


def refuse_transforms(schema: WriterSchema, schema_id: int, fields: frozenset[str] | None = None) -> None:
    """Raises if a rule of the schema changes one of the `fields` that are read. `None` stands for all of them."""
    for transform in schema.transforms:
        rule = f"schema {schema_id} has the rule {transform.label}, which thalweg cannot apply"
        if transform.fields is None or fields is None:
            raise ThalwegError(f"{rule}; read a copy of the topic to which the rule has been applied")
        if wanted := sorted(transform.fields & fields):
            raise ThalwegError(f"{rule}; leave {', '.join(wanted)} out of this app's type and schema")
