"""Several aggregators at once, whose results become the fields of a class of the user's."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from inspect import Parameter, signature
from typing import Any, Final, Self

from msgspec import Struct, msgpack

from thalweg.core.batch import Batch
from thalweg.core.codec import Codec
from thalweg.operators.aggregators.aggregator import NO_SPAN, BatchAggregator, Span
from thalweg.operators.aggregators.columns import ItemColumns, columns_of
from thalweg.operators.aggregators.elements import ElementStore
from thalweg.operators.isolation import RowsFailedError
from thalweg.operators.operator import Reads
from thalweg.operators.originals import Originals
from thalweg.operators.storage.codecs import InternalCodec

_pack: Final = msgpack.Encoder().encode
_unpack: Final = msgpack.Decoder(list[bytes]).decode


class _ArrayCodec(InternalCodec[Any]):
    """A MessagePack array of the bytes of each part. Many are encoded or decoded a field at a time."""

    def __init__(self, codecs: Sequence[Codec[Any]]) -> None:
        self._codecs = codecs
        super().__init__(
            "fields",
            lambda parts: _pack([codec.encode(part) for codec, part in zip(codecs, parts, strict=True)]),
            lambda data: [codec.decode(part) for codec, part in zip(codecs, _unpack(data), strict=True)],
        )

    def encode_all(self, values: Sequence[Any]) -> list[bytes]:
        columns = zip(self._codecs, columns_of(values, len(self._codecs)), strict=True)
        return list(map(_pack, zip(*[codec.encode_all(column) for codec, column in columns], strict=True)))

    def decode_all(self, encoded: Sequence[bytes]) -> list[Any]:
        columns = zip(self._codecs, columns_of(list(map(_unpack, encoded)), len(self._codecs)), strict=True)
        return list(zip(*[codec.decode_all(column) for codec, column in columns], strict=True))


class FieldsAggregator(BatchAggregator[Sequence[Any]]):
    """An item or an accumulator has a part for each field, and is stored as a MessagePack array of their bytes.

    No field may change a stored accumulator in place, so a row on which one field fails leaves all as they were.
    """

    def __init__(self, make: Callable[..., Any], fields: Mapping[str, BatchAggregator[Any]]) -> None:
        self._make, self._names = make, list(fields)
        self.fields = fields
        self._positions = _positions(make, self._names)
        self._parts = parts = list(fields.values())
        self.codec = _ArrayCodec([part.codec for part in parts])
        self.can_merge, self.can_regroup = all(p.can_merge for p in parts), all(p.can_regroup for p in parts)
        self.can_subtract, self.is_small = all(p.can_subtract for p in parts), all(p.is_small for p in parts)
        self.sections = max((part.sections for part in parts), key=len)
        if self.can_subtract:
            self.item_codec = _ArrayCodec([part.item_codec for part in parts])

    def with_fields(self, fields: Mapping[str, BatchAggregator[Any]]) -> Self:
        return type(self)(self._make, fields)

    def keeping_in(self, elements: ElementStore) -> Self:
        kept = super().keeping_in(elements)
        kept.fields = {name: part.keeping_in(elements) for name, part in self.fields.items()}
        kept._parts = list(kept.fields.values())
        return kept

    def items(self, batch: Batch) -> Sequence[Sequence[Any]]:
        columns, errors = [], dict[int, Exception]()
        for part in self._parts:
            try:
                columns.append(part.items(batch))
            except RowsFailedError as failed:
                errors = failed.errors | errors
        if errors:
            raise RowsFailedError(dict(sorted(errors.items())))
        return ItemColumns(*columns)

    def originals(self, values: Sequence[Any]) -> Originals | None:
        return next(filter(None, (part.originals(values) for part in self._parts)), None)

    def create(self, item: Sequence[Any]) -> list[Any]:
        return [part.create(own) for part, own in zip(self._parts, item, strict=True)]

    def add(self, accumulator: Sequence[Any], item: Sequence[Any]) -> list[Any]:
        return [part.add(old, own) for part, old, own in zip(self._parts, accumulator, item, strict=True)]

    def add_all(self, accumulators: dict[bytes, Any], keys: Sequence[bytes], items: Sequence[Any]) -> None:
        width, columns = len(self._parts), []
        nothing = (None,) * width
        olds = columns_of([old or nothing for old in accumulators.values()], width)
        for part, old, own in zip(self._parts, olds, columns_of(items, width), strict=True):
            column = dict(zip(accumulators, old, strict=True))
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

    def results(self, accumulators: Sequence[Sequence[Any]]) -> list[Any]:
        fields = zip(self._parts, columns_of(accumulators, len(self._parts)), strict=True)
        make, names, columns = self._make, self._names, [part.results(column) for part, column in fields]
        if self._positions:
            return [make(*row) for row in zip(*[columns[at] for at in self._positions], strict=True)]
        return [make(**dict(zip(names, row, strict=True))) for row in zip(*columns, strict=True)]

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


def _positions(make: Callable[..., Any], names: list[str]) -> list[int] | None:
    """Returns the order in which to pass the fields by position, which is far quicker, if a Struct takes them so."""
    if not (isinstance(make, type) and issubclass(make, Struct)):
        return None
    first = list(signature(make).parameters.values())[: len(names)]
    taken = [each.name for each in first if each.kind is Parameter.POSITIONAL_OR_KEYWORD]
    return list(map(names.index, taken)) if set(taken) == set(names) else None
