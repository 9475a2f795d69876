"""The contract between `deliver` and a system outside Kafka."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from thalweg.core.values import K_co, V_co

K_contra = TypeVar("K_contra", contravariant=True)
V_contra = TypeVar("V_contra", contravariant=True)


@dataclass(frozen=True)
class RowType:
    """What a `deliver` step hands to its destination."""

    key: Any
    """The type of the keys, or `None` if their serde does not tell."""
    value: Any
    """The type of the values, or `None` if their serde does not tell."""
    is_table: bool
    """Whether the rows are a table's changes, in which a value replaces its key's last one and `None` deletes it."""


@dataclass(frozen=True)
class Delivery(Generic[K_co, V_co]):
    """Consecutive rows of one lane, which a `Destination` stores all together or not at all."""

    lane: str
    """Names one slot's rows for one step. It has only ASCII letters, digits, '.', '-' and '_'."""
    start: int
    """The position that the lane must have for these rows to be its next."""
    end: int
    """The lane's position after these rows. It is above `start`, but not by the number of rows."""
    rows: Sequence[tuple[K_co, V_co | None]]
    """Each row's key and value, in order. There are none if all were refused."""
    row_type: RowType


class Destination(Protocol[K_contra, V_contra]):
    """A system outside Kafka that gets each result of `deliver` exactly once. Subclass it to write your own.

    It keeps a number for each lane, its position, and changes that in one atomic step with the rows. Each step calls
    it from a thread of its own, so a method may block. Any method may raise `OutageError`, and is then tried again
    until it succeeds. Any other exception stops the app, and loses nothing.
    """

    @abstractmethod
    def position(self, lane: str, /) -> int:
        """Returns the `end` of the last delivery that was stored for this lane, or 0 if there was none."""

    @abstractmethod
    def write(self, delivery: Delivery[K_contra, V_contra], /) -> None:
        """Stores the rows and moves the lane's position to `delivery.end`, atomically and durably.

        It must do nothing unless the position is `delivery.start`, even if another process writes at the same moment.
        To turn some rows down, it stores nothing and raises `RowsRefusedError`.
        """

    def check(self, row_type: RowType, /) -> None:
        """Raises if it could not take such rows, which refuses the app's start. It should change nothing."""
        return  # With an empty body, type checkers would take the method for an abstract one.

    def close(self) -> None:
        """Lets go of any connection. Other methods may be called again afterwards."""
        return


class RowsRefusedError(Exception):
    """A destination will never take some rows of a delivery. They go to the error policy, and the rest come again.

    `reasons` says why, by each row's index in `Delivery.rows`.
    """

    def __init__(self, reasons: Mapping[int, str]) -> None:
        super().__init__(reasons)
        self.reasons = dict(reasons)
