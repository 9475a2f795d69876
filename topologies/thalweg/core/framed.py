"""The serde of a topic that has Protobuf or JSON behind a registry's header."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic, TypeVar

from thalweg.core.codec import Registry, SchemaKind, SchemaPart, WriterSchema
from thalweg.core.framing import HEADER_SIZE, header_of, refuse_transforms, schema_id_in

T = TypeVar("T")


class Framed(ABC, Generic[T]):
    """Writes and checks the header. It asks the registry only at the first use of each schema."""

    def __init__(
        self, registry: Registry, subject: str, kind: SchemaKind, text: str, imports: tuple[SchemaPart, ...] = ()
    ) -> None:
        self._registry, self._subject = registry, subject
        self._kind, self._text, self._imports = kind, text, imports
        self._header = b""
        self._readers: dict[bytes, Callable[[bytes], T]] = {}

    @abstractmethod
    def _payload(self, value: T) -> bytes: ...

    @abstractmethod
    def _reader(self, writer: WriterSchema, schema_id: int) -> Callable[[bytes], T]:
        """Returns the function that reads what follows the header of this schema."""

    @abstractmethod
    def _payload_like(self, sample: bytes | None) -> tuple[str, Callable[[T], bytes]]:
        """Returns a name for the way in which a producer's payload is spelt, and a function that spells a key so."""

    def encode(self, value: T, /) -> bytes:
        payload = self._payload(value)
        return self._own_header() + payload

    def decode(self, data: bytes, /) -> T:
        header = data[:HEADER_SIZE]
        if header not in self._readers:
            writer = self._registry.schema(self._subject, schema_id := schema_id_in(header), self._kind)
            refuse_transforms(writer, schema_id)
            self._readers[header] = self._reader(writer, schema_id)
        return self._readers[header](data[HEADER_SIZE:])

    def as_produced(self, sample: bytes | None, *, register: bool) -> tuple[str, Callable[[T], bytes]] | None:
        if sample and sample[0] == 0 and len(sample) > HEADER_SIZE:
            header, payload = sample[:HEADER_SIZE], sample[HEADER_SIZE:]
        elif register:
            header, payload = self._own_header(), None
        else:
            return None
        name, spell = self._payload_like(payload)
        return f"schema {int.from_bytes(header)}{name}", lambda key: header + spell(key)

    def _own_header(self) -> bytes:
        if not self._header:
            self._header = header_of(self._registry.schema_id(self._subject, self._text, self._kind, self._imports))
        return self._header
