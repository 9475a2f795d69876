"""The small app on which the rules of time are shown: a count of each value, a minute at a time."""

from thalweg.dsl import Topic, Topology, Tumbling, Windowed, minutes

IN = Topic("in", key=str, value=str)
OUT = Topic("out", key=str, value=Windowed[int])
LATE = Topic("late", key=str, value=str)

MINUTE = 60_000
NOW = 30_000_000 * MINUTE
LAST_YEAR = NOW - 365 * 24 * 60 * MINUTE


def counting(topic=IN, **options):
    app = Topology("app")
    by_value = app.stream(topic, **options).group_by(lambda value: value, key=str, name="by-value")
    counts = by_value.window(Tumbling(minutes(1))).count(name="counts")
    counts.to(OUT)
    counts.late.to(LATE)
    return app


def send(driver, partition, time, value="tea"):
    driver.send(IN, "key", value, timestamp=time, partition=partition)


def counts(driver):
    """The new results, as (value, start, count)."""
    return sorted((key, window.start, window.value) for key, window in driver.read(OUT))
