"""Calendar windows and `look_back`, computed the slow and obvious way."""

from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from zoneinfo import ZoneInfo

from tests.support import model
from tests.windows.shapes import Shape
from thalweg.dsl import Calendar

DAY = 86_400_000
THIRD_OF_A_DAY = DAY // 3


def stretched(sent, scale):
    """Spreads records a few milliseconds apart over the spring of 2024, unless `scale` is 1."""
    start = 0 if scale == 1 else int(datetime(2024, 2, 15, 5, tzinfo=UTC).timestamp()) * 1000
    return [replace(record, time=start + record.time * scale) for record in sent]


def bounds(time, unit, zone):
    """Only for zones in which each midnight comes once."""
    day = datetime.fromtimestamp(time // 1000, ZoneInfo(zone)).replace(hour=0, minute=0, second=0)
    start = {"day": day, "week": day - timedelta(day.weekday()), "month": day.replace(day=1)}[unit]
    end = start + timedelta({"day": 1, "week": 7, "month": 31}[unit])
    return int(start.timestamp()) * 1000, int((end.replace(day=1) if unit == "month" else end).timestamp()) * 1000


def calendar(rows, unit, zone, lateness=0):
    rows, late = model.split_late(rows, lambda row: row.mark >= bounds(row.time, unit, zone)[1] + lateness)
    windows = defaultdict(list)
    for row in model.in_time_order(rows):
        windows[row.key, *bounds(row.time, unit, zone)].append(row)
    return [model.Window(key, start, end, end - 1, held) for (key, start, end), held in windows.items()], late


def calendar_shape(rng, *, allow_lateness=True):
    """Both zones change their clocks in the time that `stretched` covers."""
    unit, zone = rng.choice(["day", "week", "week", "month"]), rng.choice(["America/New_York", "Australia/Hobart"])
    lateness = rng.choice([0, DAY // 2, 9 * DAY]) if allow_lateness else 0
    return Shape(Calendar(unit, zone=zone), lateness, partial(calendar, unit=unit, zone=zone, lateness=lateness))


def looked_back(rows, over):
    """Each row that is on time, in order, with the rows that it sees. Then the late rows."""
    rows, late = model.split_late(rows)
    return [
        (row, [other for other in rows if other.key == row.key and row.time - over <= other.time <= row.time])
        for row in model.in_time_order(rows)
    ], late
