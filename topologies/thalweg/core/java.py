"""Numbers as the serializers of Kafka's Java client write them: big-endian, in a fixed number of bytes."""

import math
import struct
from typing import Any, ClassVar, Final, TypeVar

import msgspec

from thalweg.core.codec import Codec
from thalweg.core.errors import BadRecordError

N = TypeVar("N", int, float)

_JAVA_NAN: Final = bytes.fromhex("7ff8000000000000")


class _JavaNumber(Codec[N]):
    of: type[N]
    _layout: ClassVar[struct.Struct]

    def __init__(self) -> None:
        self._identity = (type(self),)
        self.encode, self.decode = self._encode, self._decode

    def describe(self) -> dict[str, Any]:
        return {"format": f"java-{type(self).__name__.lower()}"}

    def from_text(self, text: bytes) -> N:
        return msgspec.json.decode(text, type=self.of)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def _encode(self, value: N, /) -> bytes:
        try:
            if isinstance(value, bool):
                raise struct.error("it is a bool")
            return self._layout.pack(value)
        except (struct.error, OverflowError) as error:
            raise BadRecordError(f"{value!r:.80} cannot be written as {self!r}: {error}") from None

    def _decode(self, data: bytes, /) -> N:
        if len(data) != self._layout.size:
            raise BadRecordError(f"{self!r} takes {self._layout.size} bytes, and the data has {len(data)}")
        number: N = self._layout.unpack(data)[0]
        return number


class Long(_JavaNumber[int]):
    """A serde for an `int` of 64 bits, as Java's `LongSerializer` writes it."""

    of, _layout = int, struct.Struct(">q")


class Integer(_JavaNumber[int]):
    """A serde for an `int` of 32 bits, as Java's `IntegerSerializer` writes it."""

    of, _layout = int, struct.Struct(">i")


class Double(_JavaNumber[float]):
    """A serde for a `float`, as Java's `DoubleSerializer` writes it. As in Java, 0.0 and -0.0 are different keys."""

    of, _layout = float, struct.Struct(">d")

    def _encode(self, value: float, /) -> bytes:
        data = super()._encode(value)
        return _JAVA_NAN if math.isnan(value) else data  # Java writes every NaN alike.
