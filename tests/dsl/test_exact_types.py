"""A column whose types are exact skips the round trip, and is accepted or refused just as it would be with it."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated

import msgspec
import pytest

from thalweg.core.serdes import codec_of, key_codec_of, stored_codec_of
from thalweg.core.verify import checked_encoder, encode_all_checked


class Flat(msgspec.Struct, frozen=True):
    id: int
    name: str


class Wider(Flat, frozen=True):
    more: int


@dataclass(frozen=True, slots=True)
class Nested:
    flat: Flat | None
    pair: tuple[float, bytes]


@dataclass
class Doubling:
    n: int

    def __post_init__(self):
        self.n *= 2


class Doubled:
    def __get__(self, holder, _):
        return holder.__dict__["doubled"] if holder else 0

    def __set__(self, holder, n):
        holder.__dict__["doubled"] = 2 * n


@dataclass
class Described:
    n: int = Doubled()


class Positive(msgspec.Struct):
    n: Annotated[int, msgspec.Meta(gt=0)]


class Level(IntEnum):
    LOW = 1


EXACT = [
    (int, -(10**30)),
    (int, -(10**4299)),
    (float, -0.0),
    (tuple[int, str], (1, "é")),
    (tuple[int, str], (1, "\ud800")),
    (Flat, Flat(1, "a")),
    (Nested, Nested(None, (0.5, b"\xff"))),
    (Nested, Nested(Flat(1, "a"), (float("nan"), b""))),
]
INEXACT = [
    (int, True),
    (int, 1.0),
    (int, Level.LOW),
    (float, 1),
    (tuple[int, str], [1, "a"]),
    (tuple[int, str], (1, "a", 2)),
    (tuple[int, str], ("a", 1)),
    (Flat, Flat("1", "a")),
    (Flat, Flat(1, None)),
    (Flat, Wider(1, "a", 2)),
    (Nested, Nested(Wider(1, "a", 2), (0.5, b""))),
    (Nested, Nested(None, (0.5, "text"))),
    (Doubling, Doubling(1)),
    (Described, Described(1)),
    (Positive, Positive(0)),
]
CASES = [(*case, True) for case in EXACT] + [(*case, False) for case in INEXACT]


def outcome(encode):
    try:
        return encode()
    except Exception as error:
        return type(error)


@pytest.mark.parametrize(("of", "value", "is_exact"), CASES, ids=range(len(CASES)))
@pytest.mark.parametrize("make", [codec_of, key_codec_of, lambda of: stored_codec_of(of, packed=True)])
def test_a_column_fares_as_each_value_does_alone(make, of, value, is_exact):
    codec = make(of)
    assert codec.holds_exactly([value, value]) == is_exact
    assert outcome(lambda: encode_all_checked(codec, [value])) == outcome(lambda: [checked_encoder(codec)(value)])


def test_one_inexact_value_is_seen_among_others():
    assert not codec_of(Flat).holds_exactly([Flat(1, "a"), Flat("a", 1), Flat(2, "b")])


def test_exact_values_are_not_decoded():
    codec = codec_of(Flat)
    codec.decode = None
    assert encode_all_checked(codec, [Flat(1, "a")]) == [b'{"id":1,"name":"a"}']
