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
    """The result of one window for one key."""

    start: int
    """The start of the window, in epoch milliseconds."""
    end: int
    """The end of the window, in epoch milliseconds. A tumbling or hopping window does not include its end."""
    value: V_co
    """The aggregate of all the window's records so far."""
    timing: Literal["early", "on-time", "corrected"] = "on-time"
    """Whether the result was sent before the window closed, as it closed, or after a late record changed it.

    The result's JSON leaves this field out when it is "on-time".
    """

    def __init__(
        self, start: int, end: int, value: V_co, timing: Literal["early", "on-time", "corrected"] = "on-time"
    ) -> None:
        # One is made for every result, and a frozen dataclass's own `__init__` takes over twice as long.
        fields = self.__dict__
        fields["start"], fields["end"], fields["value"], fields["timing"] = start, end, value, timing


@dataclass(frozen=True, init=False)
class Origin:
    """The topic, partition and offset that a record was read from."""

    topic: str
    partition: int
    offset: int

    def __init__(self, topic: str, partition: int, offset: int) -> None:
        fields = self.__dict__
        fields["topic"], fields["partition"], fields["offset"] = topic, partition, offset


@dataclass(frozen=True, init=False)
class Record(Generic[K_co, V_co]):
    """A value together with its key and metadata, as `Stream.records` and `Driver.read_records` give it."""

    key: K_co
    value: V_co
    timestamp: int
    """The record's time, in epoch milliseconds."""
    headers: Mapping[str, bytes]
    origin: Origin | None
    """Where the record was read from. It is `None` for a record that a window or a timer made."""

    def __init__(
        self, key: K_co, value: V_co, timestamp: int, headers: Mapping[str, bytes], origin: Origin | None
    ) -> None:
        fields = self.__dict__
        fields["key"], fields["value"], fields["timestamp"] = key, value, timestamp
        fields["headers"], fields["origin"] = headers, origin


@dataclass(frozen=True)
class Stats(Generic[N]):
    """A summary of the numbers in one window, as `Windows.stats` gives it."""

    count: int
    sum: N
    mean: float
    min: N
    max: N
    first: N
    """The number from the record with the earliest timestamp."""
    last: N
    """The number from the record with the latest timestamp."""
