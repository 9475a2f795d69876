"""What topics hold: a zero byte, the schema's id in four bytes, and the value in Avro's binary encoding."""

from collections.abc import Callable
from io import BytesIO
from typing import Any, Final, Generic, TypeVar

from fastavro import schemaless_reader, schemaless_writer

from thalweg.core.avro.bare_bytes import BareBytes, unprefixed
from thalweg.core.avro.reading import reader
from thalweg.core.avro.resolution import MAX_DEPTH, ROOT, Resolution
from thalweg.core.avro.schemas import Schema, all_field_names, parse, spell
from thalweg.core.avro.shapes import Shape
from thalweg.core.codec import Registry
from thalweg.core.errors import BadRecordError, OutageError, ThalwegError
from thalweg.core.framing import HEADER_SIZE, header_of, refuse_transforms, schema_id_in

T = TypeVar("T")

_TOO_DEEP: Final = f"the value is nested more than {MAX_DEPTH} levels deep"


def value_reader(writer: Schema, shape: Shape) -> Callable[[BytesIO], Any]:
    """Reads one value of the writer's schema as the shape's type. Raises `BadRecordError`."""
    resolution, convert = Resolution(writer, shape.schema), reader(shape)
    schema, wrapped = resolution.schema, resolution.wrapped
    causes = [*resolution.clashes[:3], *[_TOO_DEEP] * resolution.cut_short, "the Avro data is cut off or damaged"]

    def read(stream: BytesIO) -> Any:
        try:
            datum: Any = schemaless_reader(stream, schema)
        except Exception:
            raise BadRecordError("; or ".join(causes)) from None
        try:
            return convert(datum[ROOT] if wrapped else datum)
        except (ValueError, OverflowError) as error:
            raise BadRecordError(f"the Avro data cannot be read as {spell(shape.schema)}: {error}") from None

    return read


class Wire(Generic[T]):
    """The serde of one topic's keys or values. It asks the registry only at the first use of each schema."""

    def __init__(
        self,
        shape: Shape,
        text: str,
        to_datum: Callable[[T], Any],
        validated: Callable[[Any], T],
        registry: Registry,
        subject: str,
        bare_bytes: BareBytes,
    ) -> None:
        self._shape = shape
        self._text = text
        self._to_datum = to_datum
        self._validated = validated
        self._registry = registry
        self._subject = subject
        self._bare_bytes = bare_bytes
        self._resolution = Resolution(shape.schema, shape.schema)
        self._is_bytes = shape.schema.type == "bytes"
        self._header = b""
        self._readers: dict[bytes, Callable[[BytesIO], T]] = {}

    def encode(self, value: T, /) -> bytes:
        datum = self._to_datum(value)
        if not self._header:
            self._header = header_of(self._registry.schema_id(self._subject, self._text))
        if self._is_bytes:
            return self._header + self._bare_bytes.write(datum)
        stream = BytesIO()
        try:
            schemaless_writer(stream, self._resolution.schema, {ROOT: datum} if self._resolution.wrapped else datum)
        except (ValueError, OverflowError) as error:
            cause = f"{error!s:.200}" + f"; or {_TOO_DEEP}" * self._resolution.cut_short
            raise BadRecordError(f"the value cannot be written as Avro: {cause}") from None
        return self._header + stream.getvalue()

    def decode(self, data: bytes, /) -> T:
        stream = BytesIO(data)
        header = stream.read(HEADER_SIZE)
        value = (self._readers.get(header) or self._reader_for(header))(stream)
        if rest := stream.read():
            raise BadRecordError(f"{len(rest)} bytes are left after the Avro data, so it is not of the schema it names")
        return self._validated(value)

    def as_produced(self, sample: bytes | None, *, register: bool) -> tuple[str, Callable[[T], bytes]] | None:
        if sample is not None and self._decodes(sample):
            schema_id = schema_id_in(sample[:HEADER_SIZE])
        elif register:
            schema_id = self._registry.schema_id(self._subject, self._text)
        elif ids := self._registry.producer_ids(self._subject, self._text):
            schema_id = next(filter(self._is_readable, ids), ids[0])
        else:
            return None
        writer, header = self._writer_schema(schema_id), header_of(schema_id)
        # This has the writer's bytes and our names, so it can also write our datum as the producer would.
        resolution = Resolution(writer, self._shape.schema)
        payload = sample[HEADER_SIZE:] if sample and sample.startswith(header) else None
        bare = writer.type == "bytes" and self._bare_bytes.are_keys_bare(payload)

        def encode(key: T) -> bytes:
            datum, stream = self._to_datum(key), BytesIO()
            try:
                schemaless_writer(stream, resolution.schema, {ROOT: datum} if resolution.wrapped else datum)
            except (ValueError, TypeError, OverflowError) as error:
                raise ThalwegError(
                    f"the key {key!r:.80} cannot be spelt with schema {schema_id} of subject {self._subject!r} "
                    f"({error!s:.200}), so its partition is unknown. Give the app's key all of that schema's fields, "
                    "or re-key the stream with group_by(...)"
                ) from None
            return header + (unprefixed(stream.getvalue()) if bare else stream.getvalue())

        return f"schema {schema_id}{', bare' * bare}", encode

    def _decodes(self, data: bytes) -> bool:
        try:
            self.decode(data)
        except OutageError:
            raise
        except Exception:
            return False  # Reading the record will say what is wrong with it.
        return True

    def _is_readable(self, schema_id: int) -> bool:
        return not Resolution(self._writer_schema(schema_id), self._shape.schema).clashes

    def _reader_for(self, header: bytes) -> Callable[[BytesIO], T]:
        writer = self._writer_schema(schema_id_in(header))
        read, unframe = value_reader(writer, self._shape), self._bare_bytes.read
        self._readers[header] = (
            (lambda stream: read(BytesIO(unframe(stream.read())))) if writer.type == "bytes" else read
        )
        return self._readers[header]

    def _writer_schema(self, schema_id: int) -> Schema:
        found = self._registry.schema(self._subject, schema_id)
        refuse_transforms(found, schema_id, frozenset(all_field_names(self._shape.schema)))
        try:
            return parse(found.text)
        except ValueError as error:
            raise ThalwegError(f"schema {schema_id} in the registry is not valid Avro: {error}") from None
