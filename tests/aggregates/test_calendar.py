"""Calendar windows where the clocks change. Bounds are written out in UTC, and not worked out from a zone."""

from datetime import datetime, timedelta, timezone

import pytest

from thalweg.core.periods import Periods, load_zone, zone_names
from thalweg.dsl import Calendar, Topic, Topology, Windowed, windows
from thalweg.testing import Driver

IN, LATE = Topic("in", key=str, value=int), Topic("late", key=str, value=int)
OUT = Topic("out", key=str, value=Windowed[int])


def utc(text):
    return int(datetime.fromisoformat(text + "Z").timestamp()) * 1000


def counting(unit, zone):
    app = Topology("app")
    counts = app.stream(IN, idle_after=None).window(Calendar(unit, zone=zone)).count(name="n")
    counts.to(OUT)
    counts.late.to(LATE)
    return app


PERIODS = {
    "23 hours": ("day", "Europe/Berlin", "2024-03-30T23:00", "2024-03-31T22:00"),
    "25 hours": ("day", "Europe/Berlin", "2024-10-26T22:00", "2024-10-27T23:00"),
    "half an hour more": ("day", "Australia/Lord_Howe", "2024-04-06T13:00", "2024-04-07T13:30"),
    "no midnight": ("day", "America/Sao_Paulo", "2018-11-04T03:00", "2018-11-05T02:00"),
    "back from midnight": ("day", "America/Sao_Paulo", "2019-02-16T02:00", "2019-02-17T03:00"),
    "two midnights": ("day", "America/Havana", "2023-11-05T04:00", "2023-11-06T05:00"),
    "before a skipped day": ("day", "Pacific/Apia", "2011-12-29T10:00", "2011-12-30T10:00"),
    "after a skipped day": ("day", "Pacific/Apia", "2011-12-30T10:00", "2011-12-31T10:00"),
    "an odd offset": ("day", "Asia/Kathmandu", "2024-02-28T18:15", "2024-02-29T18:15"),
    "a short week": ("week", "America/New_York", "2024-03-04T05:00", "2024-03-11T04:00"),
    "a week in two years": ("week", "UTC", "2024-12-30T00:00", "2025-01-06T00:00"),
    "a leap month": ("month", "Asia/Tokyo", "2024-01-31T15:00", "2024-02-29T15:00"),
    "a long month": ("month", "Europe/London", "2024-09-30T23:00", "2024-11-01T00:00"),
}


@pytest.mark.parametrize("name", PERIODS)
def test_a_period_holds_its_first_and_last_millisecond_and_closes_at_its_end(name):
    unit, zone, start, end = *PERIODS[name][:2], *map(utc, PERIODS[name][2:])
    with Driver(counting(unit, zone), partitions=1) as driver:
        for time in start - 1, start, end - 1:
            driver.send(IN, "k", 0, timestamp=time)
        assert [(window.end, window.value) for _, window in driver.read(OUT)] == [(start, 1)]
        driver.send(IN, "k", 0, timestamp=end)
        driver.send(IN, "k", 1, timestamp=end - 1)
        assert (driver.read(OUT), driver.read(LATE)) == ([("k", Windowed(start, end, 2))], [("k", 1)])
        driver.finish()
        assert [(window.start, window.value) for _, window in driver.read(OUT)] == [(end, 1)]


@pytest.mark.slow
def test_in_every_zone_a_day_starts_at_the_moment_when_its_date_does():
    for name in zone_names():
        days = Periods("day", zone := load_zone(name))
        first = days.holding(utc("2024-01-01T00:00"))
        for day in range(first, first + 366):
            dates = [datetime.fromtimestamp(days.start(day) // 1000 - back, zone).toordinal() for back in (1, 0)]
            assert dates == [day - 1, day], name


@pytest.mark.parametrize("hours", [-1, 1])
def test_new_rules_for_a_zone_neither_lose_a_window_nor_open_one_again(hours, monkeypatch):
    with Driver(counting("day", "UTC"), partitions=1) as driver:
        driver.send(IN, "k", 0, timestamp=utc("2024-05-01T12:00"))
        driver.send(IN, "k", 0, timestamp=utc("2024-05-02T00:10"))
        assert [window.value for _, window in driver.read(OUT)] == [1]
        monkeypatch.setattr(windows, "load_zone", lambda _: timezone(timedelta(hours=hours)))
        driver.restart(app=counting("day", "UTC"))
        driver.send(IN, "k", 1, timestamp=utc("2024-05-02T00:20"))  # An hour west, that is still the 1st of May.
        driver.send(IN, "k", 2, timestamp=utc("2024-05-02T12:00"))
        driver.finish()
        start, late = utc("2024-05-02T00:00") - hours * 3_600_000, [("k", 1)] * (hours < 0)
        assert driver.read(OUT) == [("k", Windowed(start, start + 86_400_000, 3 - len(late)))]
        assert driver.read(LATE) == late
