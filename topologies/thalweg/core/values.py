"""The values that thalweg's own steps make."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Generic, Literal, TypeVar

K_co = TypeVar("K_co", covariant=True)
V_co = TypeVar("V_co", covariant=True)
N = TypeVar("N", int, float, Decimal)


@dataclass(frozen=True, init=False)
class Windowed(Generic[V_co]):
    """The result of one window of one key. Its JSON leaves out a `timing` of "on-time"."""

    start: int
    end: int
    value: V_co
    timing: Literal["early", "on-time", "corrected"] = "on-time"

    def __init__(
        self, start: int, end: int, value: V_co, timing: Literal["early", "on-time", "corrected"] = "on-time"
    ) -> None:
        # One is made for every result, and a frozen dataclass's own `__init__` takes over twice as long.
        fields = self.__dict__
        fields["start"], fields["end"], fields["value"], fields["timing"] = start, end, value, timing


@dataclass(frozen=True)
class Origin:
    """The place in an input topic that a record came from."""

    topic: str
    partition: int
    offset: int


@dataclass(frozen=True)
class Record(Generic[K_co, V_co]):
    """A value with all that travels beside it. What a window or a timer made has no `origin`."""

    key: K_co
    value: V_co
    timestamp: int
    headers: Mapping[str, bytes]
    origin: Origin | None


@dataclass(frozen=True)
class Stats(Generic[N]):
    """A summary of some numbers. `first` and `last` go by timestamp."""

    count: int
    sum: N
    mean: float
    min: N
    max: N
    first: N
    last: N
