"""Times as text, in UTC. Formatting is slow and events come in order, so the last few answers are kept."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import Final

from benchmarks.clicks import MINUTE, SECOND

DAY: Final = 24 * 60 * MINUTE


def day_text(day: int) -> str:
    """For a number of days since the epoch."""
    return day_and_minute(day * DAY // MINUTE)[0]


@lru_cache
def day_and_minute(minutes: int) -> tuple[str, str]:
    """As in ("2024-01-01", "23:59"), for a number of minutes since the epoch."""
    moment = datetime.fromtimestamp(minutes * MINUTE // SECOND, UTC)
    return f"{moment:%Y-%m-%d}", f"{moment:%H:%M}"
