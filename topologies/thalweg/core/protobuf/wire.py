"""What topics hold after the registry's header: which of the schema's messages this is, and then the message."""

from collections.abc import Callable
from typing import Any, Final, TypeVar

from thalweg.core.codec import Serde, SerdeContext, WriterSchema
from thalweg.core.errors import BadRecordError
from thalweg.core.framed import Framed
from thalweg.core.framing import registry_at, subject_at
from thalweg.core.protobuf.descriptors import Path, imports_of, message_names, text_of

T = TypeVar("T")

_FIRST: Final[Path] = (0,)


class MessageWire(Framed[T]):
    def __init__(self, place: SerdeContext, subject: str | None, bare: Serde[T], message: Any) -> None:
        text = text_of(message.file)
        registry = registry_at(place, "Protobuf with a schema id")
        super().__init__(registry, subject_at(place, subject), "PROTOBUF", text, imports_of(message.file))
        self._bare, self._name = bare, message.full_name
        self._path = _spelt(next(path for path, name in message_names(text).items() if name == self._name))

    def _payload(self, value: T) -> bytes:
        return self._path + self._bare.encode(value)

    def _reader(self, writer: WriterSchema, schema_id: int) -> Callable[[bytes], T]:
        names = message_names(writer.text)
        own_name = self._name.rpartition(".")[2]

        def read(data: bytes) -> T:
            path, size = _parsed(data)
            # Protobuf would read most other messages without complaint. Packages often differ between copies of a file.
            if (name := names.get(path)) is None or name.rpartition(".")[2] != own_name:
                found = name or f"message {list(path)}, which is not there,"
                raise BadRecordError(f"the data is {found} of schema {schema_id}, and not {self._name}")
            return self._bare.decode(data[size:])

        return read

    def _payload_like(self, sample: bytes | None) -> tuple[str, Callable[[T], bytes]]:
        try:
            path = sample[: _parsed(sample)[1]] if sample else self._path
        except BadRecordError:
            path = self._path
        return f", message {path.hex()}", lambda key: path + self._bare.encode(key)


def _spelt(path: Path) -> bytes:
    """Writes the path's length and its numbers as zigzag varints. The first message's path is a lone zero."""
    data = bytearray()
    for number in (0,) if path == _FIRST else (len(path), *path):
        number *= 2
        while number > 0x7F:
            data.append(number & 0x7F | 0x80)
            number >>= 7
        data.append(number)
    return bytes(data)


def _parsed(data: bytes) -> tuple[Path, int]:
    """Returns the path that `data` starts with, and its size in bytes."""
    numbers: list[int] = []
    number = shift = 0
    for size, byte in enumerate(data[:100], start=1):
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            numbers.append(-(number + 1) // 2 if number % 2 else number // 2)
            number = shift = 0
            if len(numbers) == numbers[0] + 1:
                return tuple(numbers[1:]) or _FIRST, size
    raise BadRecordError("the data does not say which of its schema's messages it is")
