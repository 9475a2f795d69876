"""The public `Avro` serde. The libraries behind it are imported when the first one is made."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import msgspec

from thalweg.core.codec import Codec, Serde, SerdeContext
from thalweg.core.errors import BadRecordError, TopologyError
from thalweg.core.extras import require_extra
from thalweg.core.framing import registry_at, subject_at
from thalweg.core.models import Mirror, holds_models, same

T = TypeVar("T")


class Avro(Codec[T]):
    """A serde for Avro in the wire format of a Confluent-style schema registry. It needs the extra `thalweg[avro]`.

    `of` is the Python type of the values, and `schema` is the JSON text of their schema. Values are written with that
    schema, and records that were written with another are resolved to it. A type that does not fit the schema raises
    `TopologyError`.

    The schema is registered under `subject`, which defaults to `<topic>-key` or `<topic>-value`. Only topics need the
    registry: state is stored in a form that can be read without it.

    `length_prefix` matters only if the whole schema is `bytes`. Confluent's serializers write such a value bare
    (`False`), while Avro's encoding puts its length first (`True`). By default both are read, values are written bare
    where that cannot be mistaken for the other form, and keys are written with their length.
    """

    def __init__(
        self, of: type[T], schema: str, *, subject: str | None = None, length_prefix: bool | None = None
    ) -> None:
        require_extra("avro", "Avro", "avro", "fastavro")
        from thalweg.core.avro import dialects, reading, schemas, shapes, writing

        name = getattr(of, "__name__", str(of))
        if not isinstance(schema, str):
            raise TopologyError(f"the Avro schema of {name} must be JSON text; use json.dumps or Path.read_text")
        try:
            parsed = schemas.parse(schema, strict_names=True)
        except ValueError as error:
            raise TopologyError(f"the Avro schema of {name} is not valid: {error}") from None
        try:
            mirror, validated = _mirror(of)
            self._shape = shapes.fit(mirror.type, parsed)
        except (shapes.MisfitError, TypeError) as error:
            raise TopologyError(f"{name} does not fit its Avro schema: {error}") from None
        self.of = of
        self._validated: Callable[[Any], T] = validated
        self._text = dialects.without_comments(schema)
        self._subject = subject
        self._length_prefix = length_prefix
        self._identity = ("avro", of, schemas.standalone(schema))
        write, read = writing.writer(self._shape), reading.reader(self._shape)
        lower, lift = mirror.lower, mirror.lift
        pack, unpack = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode

        def to_datum(value: T) -> Any:
            try:
                return write(lower(value))
            except (ValueError, TypeError, AttributeError, OverflowError) as error:
                raise BadRecordError(f"the value does not fit the Avro schema of {name}: {error}") from None

        self._to_datum = to_datum
        self.encode = lambda value: pack(to_datum(value))
        self.decode = lambda data: lift(read(unpack(data)))

    def describe(self) -> dict[str, Any]:
        return {"format": "avro", "version": 1, "schema": json.loads(self._text, strict=False)}

    def from_text(self, text: bytes) -> T:
        from thalweg.core.avro.parsing import from_json

        return from_json(self, json.loads(text))

    def on_topic(self, place: SerdeContext) -> Serde[T]:
        from thalweg.core.avro.bare_bytes import BareBytes
        from thalweg.core.avro.wire import Wire

        registry, subject = registry_at(place, "Avro"), subject_at(place, self._subject)
        bare_bytes = BareBytes(self._length_prefix, place)
        return Wire(self._shape, self._text, self._to_datum, self._validated, registry, subject, bare_bytes)

    def __repr__(self) -> str:
        return f"Avro({getattr(self.of, '__name__', self.of)})"


def _mirror(of: Any) -> tuple[Mirror, Callable[[Any], Any]]:
    """Returns what stands for a type beside its schema, and what makes a value of that when it comes from outside."""
    if not holds_models(of):
        return Mirror(of), same
    from thalweg.core.models.fields import SchemaMirrors, validating

    return SchemaMirrors().of(of), validating(of)


def upgrade_problems(
    old: Mapping[str, Any], new: Mapping[str, Any], *, key: bool = False, stored: bool = True
) -> list[str]:
    """Returns the reasons why data stored under the schema `old` would be misread under `new`, if there are any.

    Both arguments are results of `Avro.describe`. A value's schema may evolve, but a key's may not, because a key is
    found by its bytes. With `stored=False` the values are those of a topic, which name their schema and so can follow
    more changes.
    """
    require_extra("avro", "Avro", "avro", "fastavro")
    from thalweg.core.avro.schemas import parse
    from thalweg.core.avro.upgrades import key_problems, value_problems

    before, after = (parse(json.dumps(described["schema"])) for described in (old, new))
    return key_problems(before, after) if key else value_problems(before, after, stored=stored)
