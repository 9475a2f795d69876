"""Several aggregators at once, whose results become the fields of a class of the user's."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from msgspec import msgpack

from thalweg.core.batch import Batch
from thalweg.core.codec import Codec
from thalweg.operators.aggregators.aggregator import NO_SPAN, BatchAggregator, Span
from thalweg.operators.aggregators.elements import ElementStore
from thalweg.operators.isolation import RowsFailedError
from thalweg.operators.operator import Reads
from thalweg.operators.originals import Originals
from thalweg.operators.storage.codecs import InternalCodec


def _array_of(codecs: Sequence[Codec[Any]]) -> Codec[Any]:
    pack, unpack = msgpack.Encoder().encode, msgpack.Decoder(list[bytes]).decode
    return InternalCodec(
        "fields",
        lambda parts: pack([codec.encode(part) for codec, part in zip(codecs, parts, strict=True)]),
        lambda data: [codec.decode(part) for codec, part in zip(codecs, unpack(data), strict=True)],
    )


class FieldsAggregator(BatchAggregator[Sequence[Any]]):
    """An item or an accumulator has a part for each field, and is stored as a MessagePack array of their bytes.

    No field may change a stored accumulator in place, so a row on which one field fails leaves all as they were.
    """

    def __init__(self, make: Callable[..., Any], fields: Mapping[str, BatchAggregator[Any]]) -> None:
        self._make, self._names = make, list(fields)
        self._parts = parts = list(fields.values())
        self.codec = _array_of([part.codec for part in parts])
        self.can_merge, self.can_regroup = all(p.can_merge for p in parts), all(p.can_regroup for p in parts)
        self.can_subtract, self.is_small = all(p.can_subtract for p in parts), all(p.is_small for p in parts)
        self.sections = max((part.sections for part in parts), key=len)
        if self.can_subtract:
            self.item_codec = _array_of([part.item_codec for part in parts])

    def keeping_in(self, elements: ElementStore) -> Self:
        kept = super().keeping_in(elements)
        kept._parts = [part.keeping_in(elements) for part in self._parts]
        return kept

    def items(self, batch: Batch) -> list[tuple[Any, ...]]:
        columns, errors = [], dict[int, Exception]()
        for part in self._parts:
            try:
                columns.append(part.items(batch))
            except RowsFailedError as failed:
                errors = failed.errors | errors
        if errors:
            raise RowsFailedError(dict(sorted(errors.items())))
        return list(zip(*columns, strict=True))

    def originals(self, values: Sequence[Any]) -> Originals | None:
        return next(filter(None, (part.originals(values) for part in self._parts)), None)

    def create(self, item: Sequence[Any]) -> list[Any]:
        return [part.create(own) for part, own in zip(self._parts, item, strict=True)]

    def add(self, accumulator: Sequence[Any], item: Sequence[Any]) -> list[Any]:
        return [part.add(old, own) for part, old, own in zip(self._parts, accumulator, item, strict=True)]

    def add_all(self, accumulators: dict[bytes, Any], keys: Sequence[bytes], items: Sequence[Any]) -> None:
        columns = []
        for at, (part, own) in enumerate(zip(self._parts, zip(*items, strict=True), strict=True)):
            column = {key: None if old is None else old[at] for key, old in accumulators.items()}
            part.add_all(column, keys, own)
            columns.append(column.values())
        accumulators.update(zip(list(accumulators), zip(*columns, strict=True), strict=True))

    def merge(self, accumulators: Sequence[Sequence[Any]]) -> list[Any]:
        return [part.merge(column) for part, column in zip(self._parts, zip(*accumulators, strict=True), strict=True)]

    def subtract(self, accumulator: Sequence[Any], item: Sequence[Any]) -> list[Any]:
        return [part.subtract(old, own) for part, old, own in zip(self._parts, accumulator, item, strict=True)]

    def check(self, accumulators: Iterable[Sequence[Any]]) -> None:
        if self.is_small:
            self._check_parts(accumulators)
        else:
            self.encode_all(list(accumulators))

    def encode_all(self, accumulators: Sequence[Sequence[Any]]) -> list[bytes]:
        self._check_parts(accumulators)
        return super().encode_all(accumulators)

    def result(self, accumulator: Sequence[Any], span: Span = NO_SPAN) -> Any:
        fields = zip(self._names, self._parts, accumulator, strict=True)
        return self._make(**{name: part.result(own, span) for name, part, own in fields})

    def readable_part(self, accumulator: Sequence[Any], reads: Reads) -> list[Any] | None:
        parts = [part.readable_part(own, reads) for part, own in zip(self._parts, accumulator, strict=True)]
        return None if any(part is None for part in parts) else parts

    def discard(self, accumulators: Iterable[Sequence[Any]]) -> None:
        if self.sections:
            for part, column in zip(self._parts, zip(*accumulators, strict=True), strict=False):
                part.discard(column)

    def slide(self, key: bytes, entering: Sequence[int], leaving: Sequence[int]) -> None:
        for part in self._parts:
            part.slide(key, entering, leaving)

    def _check_parts(self, accumulators: Iterable[Sequence[Any]]) -> None:
        for part, column in zip(self._parts, zip(*accumulators, strict=True), strict=False):
            part.check(column)
