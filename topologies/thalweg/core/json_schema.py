"""The public `JsonSchema` serde."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any, Final, TypeVar

import msgspec
from typing_extensions import TypeForm

from thalweg.core.codec import Serde, SerdeContext, TopicCodec, WriterSchema, as_input
from thalweg.core.errors import BadRecordError, TopologyError
from thalweg.core.extras import require_extra
from thalweg.core.framed import Framed
from thalweg.core.framing import HEADER_SIZE, registry_at, subject_at
from thalweg.core.json_spelling import JsonSpelling
from thalweg.core.models import holds_models
from thalweg.core.serdes import Json, codec_of
from thalweg.core.typed import type_name

T = TypeVar("T")

_DRAFT: Final = "https://json-schema.org/draft/2020-12/schema"


class JsonSchema(TopicCodec[T]):
    """A serde for JSON in the wire format of a Confluent-style schema registry. It needs `thalweg[json-schema]`.

    Records are read as JSON of the type `of`, whichever schema they name. They are written with a schema that is made
    from `of`, or with the JSON text `schema`, against which each is then checked.

    The schema is registered under `subject`, which defaults to `<topic>-key` or `<topic>-value`. State is stored as
    plain JSON, and needs no registry.
    """

    def __init__(self, of: TypeForm[T], *, schema: str | None = None, subject: str | None = None) -> None:
        require_extra("json-schema", "JsonSchema", "jsonschema")
        super().__init__(codec_of(Json(of)))
        self.of, self._subject = of, subject
        self._text = _made_schema(of) if schema is None else schema
        self._check = None if schema is None else _checker(schema, self)

    def on_topic(self, place: SerdeContext) -> Serde[T]:
        return _Wire(place, self._subject, self._text, self.inner.on_topic(place), self._check)

    def __repr__(self) -> str:
        return f"JsonSchema({type_name(self.of)})"


class _Wire(Framed[T]):
    def __init__(
        self,
        place: SerdeContext,
        subject: str | None,
        text: str,
        plain: Serde[T],
        check: Callable[[bytes], None] | None,
    ) -> None:
        super().__init__(registry_at(place, "JSON with a schema id"), subject_at(place, subject), "JSON", text)
        self._plain, self._check = plain, check

    def encode_input(self, value: T) -> bytes:
        data = as_input(self._plain, value)
        return self.encode(value)[:HEADER_SIZE] + data

    def _payload(self, value: T) -> bytes:
        data = self._plain.encode(value)
        if self._check:
            self._check(data)
        return data

    def _reader(self, writer: WriterSchema, schema_id: int) -> Callable[[bytes], T]:
        return self._plain.decode

    def _payload_like(self, sample: bytes | None) -> tuple[str, Callable[[T], bytes]]:
        try:
            spelling = JsonSpelling.of(sample or b"")
        except ValueError:
            return "", partial(as_input, self._plain)
        write = spelling.writer()
        return f", {spelling.name}", lambda key: write(json.loads(as_input(self._plain, key)))


def _made_schema(of: Any) -> str:
    try:
        if holds_models(of):
            from thalweg.core.models.validation import adapter_of

            schema = adapter_of(of).json_schema(mode="serialization")
        else:
            schema = msgspec.json.schema(of)
    except TypeError as error:
        raise TopologyError(f"no JSON Schema can be made for {type_name(of)} ({error}); give one, as schema=") from None
    if "$ref" in schema:  # Registries and their serializers look for the title and the properties at the top.
        name, parts = schema.pop("$ref").rpartition("/")[2], schema.pop("$defs")
        if f'"#/$defs/{name}"' not in json.dumps(parts):
            schema = parts.pop(name)
        schema = parts.get(name, schema) | ({"$defs": parts} if parts else {})
    return json.dumps({"$schema": _DRAFT, **schema})


def _checker(text: str, serde: object) -> Callable[[bytes], None]:
    import jsonschema
    import referencing

    try:
        schema = json.loads(text)
        kind = jsonschema.validators.validator_for(schema, default=jsonschema.Draft7Validator)
        kind.check_schema(schema)
    except (TypeError, ValueError, jsonschema.SchemaError) as error:
        reason = getattr(error, "message", error)
        raise TopologyError(f"the schema of {serde!r} is not the JSON text of a schema: {reason!s:.200}") from None
    # With an empty registry of its own, it does not fetch what a `$ref` names.
    errors = kind(schema, registry=referencing.Registry()).iter_errors

    def check(data: bytes) -> None:
        if error := jsonschema.exceptions.best_match(errors(json.loads(data))):
            raise BadRecordError(f"the value does not fit its JSON Schema at {error.json_path}: {error.message:.200}")

    return check
