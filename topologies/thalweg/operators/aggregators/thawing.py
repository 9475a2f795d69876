"""Lets an aggregator change its accumulators in place, and yet never one that is stored."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from thalweg.core.batch import Batch
from thalweg.core.codec import Codec
from thalweg.operators.aggregators.aggregator import NO_SPAN, BatchAggregator, Span
from thalweg.operators.originals import Originals
from thalweg.operators.storage.codecs import InternalCodec


@dataclass(slots=True, eq=False)
class _Held:
    """An accumulator, either frozen as `data` or thawed as `value`. A thawed one belongs to one attempt."""

    data: bytes | None
    value: Any = None


class ThawingAggregator(BatchAggregator[_Held]):
    """Decodes an accumulator when an attempt first changes it, and encodes it when the attempt is checked.

    `finish` makes the result, from an accumulator that it is free to keep. `item_codec` is for subtracting.
    """

    def __init__(
        self, inner: BatchAggregator[Any], finish: Callable[[Any], Any], item_codec: Codec[Any] | None = None
    ) -> None:
        self._inner, self._finish, self._decode = inner, finish, inner.codec.decode
        self.can_merge, self.can_regroup, self.can_subtract = inner.can_merge, inner.can_regroup, inner.can_subtract
        self.codec = InternalCodec("thawing", self._encode, self._read)
        if item_codec:
            self.item_codec = item_codec

    def items(self, batch: Batch) -> Sequence[Any]:
        return self._inner.items(batch)

    def originals(self, values: Sequence[Any]) -> Originals | None:
        return self._inner.originals(values)

    def create(self, item: Any) -> _Held:
        return _Held(None, self._inner.create(item))

    def add(self, accumulator: _Held, item: Any) -> _Held:
        return _Held(None, self._inner.add(self._value(accumulator), item))

    def add_all(self, accumulators: dict[bytes, Any], keys: Sequence[bytes], items: Sequence[Any]) -> None:
        values = {key: held and self._value(held) for key, held in accumulators.items()}
        self._inner.add_all(values, keys, items)
        accumulators.update({key: _Held(None, value) for key, value in values.items()})

    def subtract(self, accumulator: _Held, item: Any) -> _Held:
        return _Held(None, self._inner.subtract(self._value(accumulator), item))

    def merge(self, accumulators: Sequence[_Held]) -> _Held:
        if len(accumulators) == 1 and accumulators[0].data is not None:
            return accumulators[0]
        return _Held(None, self._inner.merge(list(map(self._value, accumulators))))

    def check(self, accumulators: Iterable[_Held]) -> None:
        thawed = list(dict.fromkeys(held for held in accumulators if held.data is None))
        for held, data in zip(thawed, self._inner.encode_all([held.value for held in thawed]), strict=True):
            held.data, held.value = data, None

    def encode_all(self, accumulators: Sequence[_Held]) -> list[bytes]:
        self.check(accumulators)
        return super().encode_all(accumulators)

    def result(self, accumulator: _Held, span: Span = NO_SPAN) -> Any:
        return self._finish(self._decode(self._encode(accumulator)))

    def _value(self, held: _Held) -> Any:
        return held.value if held.data is None else self._decode(held.data)

    def _encode(self, held: _Held) -> bytes:
        return self._inner.codec.encode(held.value) if held.data is None else held.data

    def _read(self, data: bytes) -> _Held:
        self._decode(data)  # If this fails later, it will be taken for the fault of some row.
        return _Held(data)
