"""Time is an integer of epoch milliseconds everywhere inside thalweg."""

from datetime import UTC, datetime, timedelta
from typing import Final, TypeAlias

Time: TypeAlias = int | datetime
"""Epoch milliseconds, or an aware datetime."""

NO_TIME: Final = -(2**62)
"""The watermark before any record, and the mark of a row that has none. Below every real time."""

END_OF_TIME: Final = 2**62
"""The watermark of an input that has ended. Above every real time."""

LATEST_TIME: Final = 253_402_300_799_999
"""The last millisecond of the year 9999. No record may be later."""

HOUR: Final = 3_600_000

_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND: Final = timedelta(milliseconds=1)


def millis(duration: timedelta) -> int:
    return duration // _MILLISECOND


def epoch_millis(time: object) -> int:
    """Reads a `Time`. Raises ValueError, with the remedy, for anything else."""
    if isinstance(time, int) and not isinstance(time, bool):
        return int(time)
    if isinstance(time, datetime):
        if time.utcoffset() is None:
            raise ValueError(f"{time.isoformat()} has no time zone; give it one, such as tzinfo=UTC")
        return millis(time - _EPOCH)
    if time is None:
        raise ValueError("the time is missing; give epoch milliseconds or an aware datetime")
    raise ValueError(f"{time!r:.80} is not a time; give epoch milliseconds as an int, or an aware datetime")


def format_time(time: int) -> str:
    """Spells a time or a watermark for people."""
    if time <= NO_TIME // 2:
        return "none yet"
    if time >= END_OF_TIME // 2:
        return "the end of time"
    if abs(time) > LATEST_TIME or time < 0:
        return f"{time} ms"
    return (_EPOCH + time * _MILLISECOND).isoformat(timespec="milliseconds").replace("+00:00", "Z")
