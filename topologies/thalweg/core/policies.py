"""What a source does with a record that does not decode, has a bad time, or makes a step raise."""

from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Fail:
    """Stops the app. The record's offset stays uncommitted."""


@dataclass(frozen=True)
class Skip:
    """Counts the record and leaves it out. More than `per_minute` errors in one worker stop the app."""

    per_minute: int | None = None


@dataclass(frozen=True)
class DeadLetter:
    """Writes the record to `topic` in the same transaction, with the step, its origin and the error in headers."""

    topic: str
    per_minute: int | None = None


ErrorPolicy: TypeAlias = Fail | Skip | DeadLetter
