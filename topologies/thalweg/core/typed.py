"""Codecs made from a type, through msgspec: JSON, canonical JSON for keys, and MessagePack.

msgspec's own functions are used bare where the type allows. A guard is put around them only for a type that could
otherwise change silently on its way through.
"""

import math
import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from decimal import MAX_PREC, Context, Decimal
from functools import partial
from itertools import accumulate
from operator import countOf, eq
from typing import Any, Final, TypeVar, get_origin

import msgspec
from msgspec import inspect as info

from thalweg.core.arrays import from_numpy
from thalweg.core.codec import Codec
from thalweg.core.errors import BadRecordError
from thalweg.core.exact_types import exact_test
from thalweg.core.models import is_model
from thalweg.core.shapes import is_mutable, is_recursive, parts_of, shape_of
from thalweg.core.values import Windowed

T = TypeVar("T")

MAX_DEPTH: Final = 200
"""How deep JSON may nest. Python's own limit is higher, but depends on how deep the stack already is."""

_TOO_DEEP: Final = f"the JSON is nested more than {MAX_DEPTH} levels deep; flatten it, or use bytes"
_JSON_STRING: Final = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NOT_BRACKETS: Final = bytes(set(range(256)) - set(b"[]{}"))
_DEPTH_CHANGE: Final = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_MOST_DIGITS: Final = 4300
"""msgspec may write an int that is longer than this, and never reads one."""
_ON_TIME: Final = b',"timing":"on-time"}'
_JSON_FOLLOWS: Final = b"\xc1"
"""The one byte that MessagePack never uses."""
_find_null: Final = re.compile(b"null").search
"""It takes half the time of `in`, which first tries to read the bytes that it looks for as an int."""
_to_builtins: Final = partial(msgspec.to_builtins, enc_hook=from_numpy)


def type_name(of: object) -> str:
    return of.__name__ if isinstance(of, type) else re.sub(r"[\w.<>]+\.(?=\w)", "", repr(of))


class TypedCodec(Codec[T]):
    """The base of the codecs made from a type. It raises `TypeError` for a type that msgspec cannot read back."""

    format: str
    _spell_exact: Callable[[Any], bytes] | None = None
    """Gives the bytes of `encode` sooner, for a value that has just the declared types."""

    def __init__(self, of: Any) -> None:
        self.of = of
        self._identity = (self.format, of)
        try:
            self._root = info.type_info(of)
        except NameError as error:
            raise TypeError(f"{error}; define the classes that it refers to at the top level of a module") from None
        self._parts = parts_of(self._root)
        for part in self._parts:
            if isinstance(part, info.CustomType):
                raise TypeError(
                    f"{type_name(part.cls)} is not a dataclass, Struct, pydantic model or plain type such as list[int]"
                )
        self.immutable = not any(map(is_mutable, self._parts))
        self.may_round = self._holds(info.FloatType, info.DecimalType, info.AnyType)
        self.fully_typed = not self._holds(info.AnyType)
        self._exact_test = None if is_recursive(self._root) else exact_test(self._root)

    def describe(self) -> dict[str, Any]:
        return {"format": self.format, "shape": shape_of(self._root)}

    def holds_exactly(self, values: Sequence[T]) -> bool:
        """Says whether values have just the declared types throughout. It is false for a type that is hard to test."""
        return self._exact_test is not None and self._exact_test(values)

    def encode_exact(self, values: Sequence[T]) -> list[bytes] | None:
        """Encodes values if their types show that they will come back, and else returns `None`. It may raise."""
        if not self.holds_exactly(values):
            return None
        encoded = list(map(self._spell_exact, values)) if self._spell_exact else self.encode_all(values)
        return (
            encoded if max(map(len, encoded), default=0) <= _MOST_DIGITS or self.decodes_to(encoded, values) else None
        )

    def decodes_to(self, encoded: Sequence[bytes], values: Sequence[T]) -> bool:
        """Says whether each of `encoded` decodes to its value, holding one copy at a time. It may raise if not."""
        return countOf(map(eq, map(self._decode_usual, encoded), values), True) == len(values)

    @property
    def _decode_usual(self) -> Callable[[bytes], Any]:
        return self.decode

    def __repr__(self) -> str:
        return f"{type_name(self.of)} as {self.format}"

    def _holds(self, *kinds: type[info.Type]) -> bool:
        return any(isinstance(part, kinds) for part in self._parts)


class JsonCodec(TypedCodec[T]):
    format = "json"

    def __init__(self, of: Any) -> None:
        super().__init__(of)
        encode: Callable[[Any], bytes] = msgspec.json.Encoder(enc_hook=from_numpy).encode
        decode: Callable[[bytes], Any] = msgspec.json.Decoder(of).decode
        if self._holds(info.FloatType, info.AnyType):
            encode = _finite_only(encode)
        if self._holds(info.AnyType) or is_recursive(self._root):
            encode, decode = _depth_limited(encode, decode)
        self.encode = self._without_default_timing(encode)
        self.decode = decode

    def _without_default_timing(self, encode: Callable[[Any], bytes]) -> Callable[[Any], bytes]:
        if not any(map(_is_windowed, self._parts)):
            return encode
        names = {
            field.encode_name for part in self._parts if not _is_windowed(part) for field in getattr(part, "fields", ())
        }
        texts = (info.AnyType, info.StrType, info.LiteralType, info.EnumType, info.UnionType)
        open_ended = self._holds(info.AnyType, info.RawType) or any(
            isinstance(part, info.DictType) and isinstance(part.value_type, texts) for part in self._parts
        )
        if "timing" not in names and not open_ended:
            return lambda value: encode(value).replace(_ON_TIME, b"}")
        if not _is_windowed(self._root):
            return encode

        # The user's own data may end in the same words, so only the outermost window can be told from it.
        def encode_window(value: Any) -> bytes:
            data = encode(value)
            return data[: -len(_ON_TIME)] + b"}" if data.endswith(_ON_TIME) else data

        return encode_window


class JsonKeyCodec(JsonCodec[T]):
    """JSON in which equal keys have one spelling. It refuses a key of another type, such as 1.5 or True for an int."""

    def __init__(self, of: Any) -> None:
        super().__init__(of)
        spell, decode = self.encode, self.decode
        for part in self._parts:
            if isinstance(part, info.DictType) and not isinstance(part.key_type, info.StrType | info.AnyType):
                raise TypeError("a dict inside a key must have str keys; use a tuple or a dataclass")
        note = f"in a key that is declared as {type_name(of)}; convert it"

        def encode_simple(key: Any) -> bytes:
            try:
                return spell(decode(spell(key)))
            except msgspec.ValidationError as error:
                error.add_note(note)
                raise

        many_spellings = (info.AnyType, info.FloatType, info.DecimalType, info.DateTimeType, info.DictType)
        if not self._holds(*many_spellings, info.TypedDictType, info.SetType, info.FrozenSetType):
            self._spell_exact = spell
            self.encode = encode_simple
            return
        mixed_numbers = self._holds(info.AnyType) or any(
            isinstance(part, info.UnionType) and {info.IntType, info.FloatType} <= set(map(type, part.types))
            for part in self._parts
        )

        def encode(key: Any) -> bytes:
            plain = msgspec.to_builtins(decode(spell(key)), builtin_types=(datetime, Decimal), order="deterministic")
            return msgspec.json.encode(_canonical(plain, mixed_numbers))

        self.encode = encode


class PackCodec(TypedCodec[T]):
    """MessagePack. A value with an int that needs over 64 bits is the byte 0xC1 and then JSON."""

    format = "msgpack"

    def __init__(self, of: Any) -> None:
        super().__init__(of)
        pack = msgspec.msgpack.Encoder(enc_hook=from_numpy).encode
        unpack = msgspec.msgpack.Decoder(of).decode
        keeps_offsets = self._holds(info.DateTimeType)
        self._pack, self._unpack = None if keeps_offsets else pack, unpack

        def encode(value: Any) -> bytes:
            try:
                # MessagePack's own timestamps would move every datetime to UTC; text keeps its offset.
                return pack(_to_builtins(value, builtin_types=(bytes, bytearray)) if keeps_offsets else value)
            except OverflowError:
                return _JSON_FOLLOWS + _finite_only(partial(msgspec.json.encode, enc_hook=from_numpy))(value)

        def decode(data: bytes) -> Any:
            return msgspec.json.decode(data[1:], type=of) if data[:1] == _JSON_FOLLOWS else unpack(data)

        self.encode = encode if keeps_offsets or self._holds(info.IntType, info.AnyType) else pack
        self.decode = decode if self._holds(info.IntType, info.AnyType) else unpack

    def encode_all(self, values: Sequence[T]) -> list[bytes]:
        try:
            return list(map(self._pack or self.encode, values))
        except OverflowError:
            return super().encode_all(values)

    @property
    def _decode_usual(self) -> Callable[[bytes], Any]:
        return self._unpack

    def decode_all(self, encoded: Sequence[bytes]) -> list[T]:
        try:
            return list(map(self._unpack, encoded))
        except msgspec.DecodeError:
            return super().decode_all(encoded)


def _is_windowed(part: info.Type) -> bool:
    return isinstance(part, info.DataclassType) and (get_origin(part.cls) or part.cls) is Windowed


def _finite_only(encode: Callable[[Any], bytes]) -> Callable[[Any], bytes]:
    def encode_finite(value: Any) -> bytes:
        data = encode(value)
        if _find_null(data):
            waiting = [msgspec.to_builtins(value, enc_hook=_unless_raw)]
            for item in waiting:
                kind = type(item)
                if kind is dict:
                    waiting += item.values()
                elif kind is list or kind is tuple:
                    waiting += item
                elif kind is float and not math.isfinite(item):
                    raise _not_finite(item)
        return data

    return encode_finite


def _not_finite(number: object) -> BadRecordError:
    return BadRecordError(f"JSON has no way to write {number}; filter it out, or replace it with None")


def _unless_raw(value: Any) -> Any:
    """A pydantic model inside another class comes as JSON already, and its own codec looks for what is not finite."""
    return None if isinstance(value, msgspec.Raw) else from_numpy(value)


def _depth_limited(
    encode: Callable[[Any], bytes], decode: Callable[[bytes], Any]
) -> tuple[Callable[[Any], bytes], Callable[[bytes], Any]]:
    def encode_shallow(value: Any) -> bytes:
        data = encode(value)
        if len(data) > MAX_DEPTH and nests_deeper_than(MAX_DEPTH, data):
            raise BadRecordError(_TOO_DEEP)
        return data

    def decode_shallow(data: bytes) -> Any:
        if len(data) > MAX_DEPTH and nests_deeper_than(MAX_DEPTH, data):
            raise BadRecordError(_TOO_DEEP)
        return decode(data)

    return encode_shallow, decode_shallow


def nests_deeper_than(limit: int, data: bytes) -> bool:
    """Says whether JSON has more than `limit` levels of arrays and objects, without parsing it."""
    if data.count(b"[") + data.count(b"{") <= limit:
        return False
    brackets = _JSON_STRING.sub(b"", data).translate(None, _NOT_BRACKETS)
    return any(map(limit.__lt__, accumulate(map(_DEPTH_CHANGE.__getitem__, brackets))))


def canonical_json(value: object) -> bytes:
    """Spells a value of no declared type so that equal values have equal bytes. It refuses NaN and the infinities.

    That is as a JSON key is spelt, except that a Decimal is a number, since no type tells it from a text.
    """
    if type(value) not in (str, int):
        plain = msgspec.to_builtins(value, builtin_types=(datetime, Decimal), order="deterministic", enc_hook=_fields)
        value = _canonical(plain, True, _as_number)
    return msgspec.json.encode(value)


def _fields(value: Any) -> Any:
    if is_model(cls := type(value)):
        return {name: getattr(value, name) for name in cls.model_fields} | (value.model_extra or {})
    return from_numpy(value)


def _as_number(decimal: str) -> msgspec.Raw:
    if not decimal[-1].isdigit():
        raise _not_finite(decimal)
    return msgspec.Raw(decimal)


def _canonical(item: Any, mixed_numbers: bool, decimal: Callable[[str], object] = str) -> Any:
    if isinstance(item, float):
        if not math.isfinite(item):
            raise _not_finite(item)
        return int(item) if mixed_numbers and item.is_integer() else item + 0.0  # -0.0 + 0.0 is 0.0
    if isinstance(item, Decimal):
        shortest = item.normalize(Context(prec=MAX_PREC)) if item else Decimal(0)
        return decimal(f"{shortest:f}" if abs(shortest.adjusted()) < 100 else str(shortest))
    if isinstance(item, datetime):
        return item.astimezone(UTC) if item.tzinfo else item
    if isinstance(item, dict):
        return {name: _canonical(part, mixed_numbers, decimal) for name, part in item.items()}
    if isinstance(item, list | tuple):
        return [_canonical(part, mixed_numbers, decimal) for part in item]
    return item
