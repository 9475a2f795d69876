"""The app whose letters release 0.1.0 wrote to `old_letters.json`. They name these lines, so add none above a step."""

from datetime import timedelta

from thalweg.dsl import DeadLetter, Topic, Topology, Tumbling

IN, OUT, ALL, SUMS = (Topic(name, key=str, value=int) for name in ("in", "out", "all", "sums"))
BAD = set()
SENT = [(b"a", b"1"), (b"b", b"2"), (b"a", b"3"), (b"b", b"4"), (b"a", b"5"), (b"a", b"6")]


def fails_on(bad):
    def check(n: int) -> int:
        if n == bad and n in BAD:
            raise ValueError(n)
        return n

    return check


app = Topology("app")
numbers = app.stream(IN, event_time=lambda n: 100 + fails_on(1)(n), idle_after=None, on_error=DeadLetter("dead"))
numbers.to(ALL)
numbers.filter(lambda n: fails_on(2)(n) < 3).to(OUT)
numbers.map(fails_on(3)).filter(lambda n: n == 3).to(OUT)
numbers.flat_map(lambda n: [n, n]).peek(fails_on(4))
moved = numbers.group_by(lambda n: "all", key=str, name="moved")
windows = moved.window(Tumbling(timedelta(seconds=1)))
sums = windows.aggregate(int, lambda total, n: total + fails_on(5)(n), name="sums")
sums.map(lambda window: window.value).to(SUMS)
numbers.in_order(name="sorted").map(fails_on(6))
