"""Short ways to write a `timedelta`."""

from datetime import timedelta
from typing import TypeAlias

Ttl: TypeAlias = timedelta
"""How long state lives after its last write, in its source's kind of time."""


def milliseconds(count: float) -> timedelta:
    return timedelta(milliseconds=count)


def seconds(count: float) -> timedelta:
    return timedelta(seconds=count)


def minutes(count: float) -> timedelta:
    return timedelta(minutes=count)


def hours(count: float) -> timedelta:
    return timedelta(hours=count)


def days(count: float) -> timedelta:
    return timedelta(days=count)
