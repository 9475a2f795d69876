"""The public `Debezium` serde."""

from collections.abc import Callable, Mapping
from typing import Any, Final, Generic, TypeVar, cast

import msgspec
from msgspec import inspect as info

from thalweg.core.avro import Avro
from thalweg.core.codec import Codec, Serde, SerdeContext, TopicCodec
from thalweg.core.debezium.columns import ColumnType, converter
from thalweg.core.debezium.connect import ConnectFormat
from thalweg.core.errors import BadRecordError, ThalwegError, TopologyError
from thalweg.core.models import row_mirror
from thalweg.core.serdes import Nullable, codec_of, is_typed, key_codec_of, type_of
from thalweg.core.typed import type_name

T = TypeVar("T")

_GIVES_A_ROW: Final = ("c", "u", "r")
_RECORDS: Final = (info.StructType, info.DataclassType, info.TypedDictType)
_to_json: Final = msgspec.json.Encoder().encode


class Debezium(TopicCodec[T]):
    """A serde for Debezium's change events, in JSON or Avro. An event gives the row after it, and a delete a null.

    `of` is the class of a row, with the columns that the app needs. A key that is a class or a number is read as
    Debezium writes it too. For a key of one text column, give `key=Debezium(str)`.
    """

    def __init__(self, of: type[T] | Avro[T]) -> None:
        super().__init__(codec_of(of))
        self.of: Any = of.of if isinstance(of, Avro) else type_of(self.inner)
        if self.of is None:
            raise TopologyError(f"Debezium was given {of!r:.80}; give the class of a row")
        if isinstance(self.inner, Nullable):
            raise TopologyError(f"Debezium was given {type_name(self.of)}; leave out None, as a delete is null anyway")
        self._rows = _Rows[T](self.of)

    def on_topic(self, place: SerdeContext) -> Serde[T]:
        return _Keys(self._rows, place) if place.part == "key" else _Events(self._rows, place)

    def __repr__(self) -> str:
        return f"Debezium({type_name(self.of)})"


def as_debezium_key(key: Codec[Any], value: Codec[Any]) -> Codec[Any]:
    """Returns the codec for a topic's keys, which Debezium writes if it writes the values."""
    return key_codec_of(Debezium(key.of)) if isinstance(value, Debezium) and is_typed(key, "json") else key


class _Rows(Generic[T]):
    """Converts between a class and its columns. A type that has no fields stands for a lone column."""

    def __init__(self, of: Any) -> None:
        self._name, self._mirror = type_name(of), row_mirror(of)
        shape = info.type_info(self._mirror.type)
        self.is_lone_column = not isinstance(shape, (*_RECORDS, info.DictType, info.AnyType))
        self._columns = {field.encode_name: converter(field.type) for field in getattr(shape, "fields", ())}
        self._lone, self._any = converter(shape), converter(info.AnyType())

    def read(self, data: Any, columns: Mapping[str, ColumnType]) -> T:
        if self.is_lone_column:
            if isinstance(data, dict) and len(data) != 1:
                raise BadRecordError(f"it has the columns {list(data)!s:.200}; give a class with those fields")
            name, value = next(iter(data.items())) if isinstance(data, dict) else ("", data)
            data = _converted(name, self._lone, value, columns)
        elif isinstance(data, dict):
            # A class takes the columns that it names, and a dict all of them.
            wanted = self._columns or dict.fromkeys(data, self._any)
            data = {name: _converted(name, fn, data[name], columns) for name, fn in wanted.items() if name in data}
        return cast("T", self._mirror.lift(msgspec.convert(data, self._mirror.type, str_keys=True)))

    def plain(self, value: T) -> Any:
        return msgspec.to_builtins(self._mirror.lower(value), str_keys=True)


def _converted(
    name: str, convert: Callable[[Any, ColumnType], Any], value: Any, columns: Mapping[str, ColumnType]
) -> Any:
    try:
        return convert(value, columns.get(name, ColumnType()))
    except (BadRecordError, ValueError, TypeError, KeyError, ArithmeticError) as error:
        raise BadRecordError(f"the column {name!r:.80}: {error}") from None


class _Events(Generic[T]):
    def __init__(self, rows: _Rows[T], place: SerdeContext) -> None:
        self._rows, self._converter = rows, ConnectFormat(place)

    def encode(self, value: T, /) -> bytes:
        return _to_json({"before": None, "after": self._rows.plain(value), "op": "u"})

    def decode(self, data: bytes, /) -> T:
        event, columns = self._converter.read(data)
        # Some releases of Kafka Connect wrap even a tombstone.
        if event is None or (operation := _operation(event)) == "d":
            return cast("T", None)
        if operation == "t":
            raise BadRecordError(
                "it says that the table was truncated, but not which rows went. Delete rows instead, or accept that "
                "they stay by setting skipped.operations=t on the connector"
            )
        if operation not in _GIVES_A_ROW or not isinstance(event.get("after"), dict):
            raise BadRecordError(f"its operation is {operation!r:.20}, and it has no row")
        return self._rows.read(event["after"], columns)


def _operation(event: object) -> object:
    if not isinstance(event, dict) or "op" not in event:
        raise BadRecordError(
            "it is not a change event, as it has no 'op'. If the connector unwraps events, give the row's class alone"
        )
    return event["op"]


class _Keys(Generic[T]):
    def __init__(self, rows: _Rows[T], place: SerdeContext) -> None:
        self._rows, self._converter, self._topic = rows, ConnectFormat(place), place.topic

    def encode(self, key: T, /) -> bytes:
        return _to_json(self._rows.plain(key))

    def decode(self, data: bytes, /) -> T:
        key, columns = self._converter.read(data)
        if not self._rows.is_lone_column and isinstance(key, dict):
            # Rows whose keys differ in a column that is left out would overwrite each other.
            value = self._rows.read(key, columns)
            if missing := key.keys() - self._rows.plain(value).keys():
                raise BadRecordError(f"the key's class lacks the columns {sorted(missing)!s:.200}; add them to it")
            return value
        return self._rows.read(key, columns)

    def as_produced(self, sample: bytes | None, *, register: bool) -> tuple[str, Callable[[T], bytes]] | None:
        if sample is None:
            return ("the app's own JSON", self.encode) if register else None
        try:
            given, key = self._converter.read(sample).data, self.decode(sample)
        except (BadRecordError, msgspec.DecodeError):
            return None  # Reading the record will say what is wrong with it.
        name, write = self._converter.writer_like(sample)
        column = next(iter(given)) if self._rows.is_lone_column and isinstance(given, dict) else None

        def spell(key: T) -> bytes:
            return write({column: self._rows.plain(key)} if column else self._rows.plain(key))

        def refuse(key: T) -> bytes:
            raise ThalwegError(
                f"thalweg cannot write keys as topic {self._topic!r} has them ({sample[-80:]!r}), so their partitions "
                "are unknown. Declare a date or a time in the key as an int, or re-key the topic with group_by(...)"
            )

        try:
            return name, spell if spell(key) == sample else refuse
        except (TypeError, ValueError):
            return name, refuse
