"""Distinct counts and quantiles in bounded memory, from Apache DataSketches. Sketches are stored in its own formats."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from importlib import import_module
from typing import Any, Final

from thalweg.core.batch import Batch
from thalweg.core.errors import BadRecordError
from thalweg.operators.aggregators.aggregator import BatchAggregator
from thalweg.operators.aggregators.numbers import finite
from thalweg.operators.aggregators.ordered import identity
from thalweg.operators.aggregators.sums import Number
from thalweg.operators.isolation import for_each_row
from thalweg.operators.storage.codecs import InternalCodec

_LOG_BUCKETS: Final = 12
_KLL_SIZE: Final = 200
_KINDS: Final = (int, float, Decimal)
_LARGEST: Final = 10**308


class DistinctSketcher(BatchAggregator[Any]):
    """Adds `of` each value to a HyperLogLog sketch, in place."""

    def __init__(self, of: Callable[[Any], object]) -> None:
        self._of, self._library = of, import_module("datasketches")
        sketch = self._library.hll_sketch
        self.codec = InternalCodec("hll", sketch.serialize_compact, sketch.deserialize)

    def items(self, batch: Batch) -> list[bytes | None]:
        return for_each_row(identity, for_each_row(self._of, batch.values))

    def create(self, item: bytes | None) -> Any:
        return self.add(self._library.hll_sketch(_LOG_BUCKETS, self._library.tgt_hll_type.HLL_8), item)

    def add(self, accumulator: Any, item: bytes | None) -> Any:
        if item is not None:
            accumulator.update(item.hex())  # It takes no bytes.
        return accumulator

    def merge(self, accumulators: Sequence[Any]) -> Any:
        union = self._library.hll_union(_LOG_BUCKETS)
        for sketch in accumulators:
            union.update(sketch)
        return union.get_result(self._library.tgt_hll_type.HLL_8)

    def finish(self, sketch: Any) -> int:
        return round(float(sketch.get_estimate()))


@dataclass(slots=True)
class _Sketched:
    sketch: Any
    kind: int
    """The last of `_KINDS` that was added. The sketch holds floats, and its result is turned into this."""


class QuantileSketcher(BatchAggregator[_Sketched]):
    """Adds `of` each value to a KLL sketch, in place. A byte for the kind of number is stored before the sketch."""

    def __init__(self, of: Callable[[Any], object], q: float) -> None:
        self._of, self._q, self._sketch = of, q, import_module("datasketches").kll_doubles_sketch
        self.codec = InternalCodec(
            "kll",
            lambda sample: bytes([sample.kind]) + sample.sketch.serialize(),
            lambda data: _Sketched(self._sketch.deserialize(data[1:]), data[0]),
        )

    def items(self, batch: Batch) -> list[Number]:
        return for_each_row(_in_range, for_each_row(self._of, batch.values))

    def create(self, item: Number) -> _Sketched:
        return self.add(_Sketched(self._sketch(_KLL_SIZE), 0), item)

    def add(self, accumulator: _Sketched, item: Number) -> _Sketched:
        accumulator.sketch.update(float(item))
        accumulator.kind = max(accumulator.kind, _KINDS.index(type(item)))
        return accumulator

    def merge(self, accumulators: Sequence[_Sketched]) -> _Sketched:
        sketch = self._sketch(_KLL_SIZE)
        for sample in accumulators:
            sketch.merge(sample.sketch)
        return _Sketched(sketch, max(sample.kind for sample in accumulators))

    def finish(self, sample: _Sketched) -> Number:
        sketch = sample.sketch
        # It drops samples at random, but always knows the two ends.
        ends = {0: sketch.get_min_value(), 1: sketch.get_max_value()}
        found: float = ends[int(self._q)] if self._q in ends else sketch.get_quantile(self._q, True)
        return (int(found), found, Decimal(repr(found)))[sample.kind]


def _in_range(value: object) -> Number:
    if not -_LARGEST <= (number := finite(value)) <= _LARGEST:
        raise BadRecordError("the number is too large for a sketch, which holds floats; use an exact quantile")
    return Decimal(number) if isinstance(number, Decimal) else number
