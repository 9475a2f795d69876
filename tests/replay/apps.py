"""Apps whose steps fail on the numbers that a test marks as bad."""

from datetime import timedelta

from thalweg.dsl import DeadLetter, Processor, Topic, Topology, Tumbling, ValueState

IN, OUT, ALL = (Topic(name, key=str, value=int) for name in ("in", "out", "all"))
RAW, LETTERS = Topic("in", key=bytes, value=bytes), Topic("dead", key=bytes, value=bytes)
SECOND = timedelta(seconds=1)


class Bugs:
    """`bugs.at("name")` is a function that passes its number on, unless `bugs.bad["name"]` has it."""

    def __init__(self, **bad):
        self.bad = bad

    def at(self, name):
        def check(n: int) -> int:
            if n in self.bad.get(name, ()):
                raise ValueError(f"{name} fails on {n}")
            return n

        return check

    def fix(self):
        self.bad = {}


class Total(Processor[str, int, int]):
    total = ValueState("sum", int)

    def __init__(self, check):
        self.check = check

    def on_record(self, value, ctx):
        state = ctx.state(self.total)
        state.set((state.get() or 0) + value)
        ctx.emit(self.check(value))


def source(name="app", **options):
    app = Topology(name)
    return app, app.stream(IN, on_error=DeadLetter("dead"), **options)


PLACES = ("map", "split", "item", "left", "right", "rekey", "moved", "window", "process", "after", "fold", "change")


def everywhere(bugs):
    """Can fail in each kind of place. Every output is the same whatever the order of the records."""
    app, numbers = source(out_of_order=timedelta(days=1))
    outputs = {name: Topic(name, key=str, value=int) for name in ("all", "items", "both", "windows", "seen", "sums")}
    at = {name: bugs.at(name) for name in PLACES}

    def pieces(n: int) -> list[int]:
        return [at["split"](n), n, n + 1]

    def add(place):
        return lambda total, n: total + at[place](n)

    numbers.to(outputs["all"])
    good = numbers.map(at["map"])
    items = good.flat_map(pieces).map(at["item"])
    items.to(outputs["items"])
    good.map(at["left"]).merge(good.map(at["right"]).map(lambda n: -n)).to(outputs["both"])
    moved = items.group_by(lambda n: str(at["rekey"](n) % 5), key=str, name="moved").map(at["moved"])
    windows = moved.window(Tumbling(SECOND)).aggregate(int, add("window"), name="windows")
    windows.map(lambda window: window.value).to(outputs["windows"])
    moved.process(Total(at["process"]), name="total").map(at["after"]).to(outputs["seen"])
    sums = good.aggregate(int, add("fold"), name="sums")
    sums.to_stream().filter(lambda n: at["change"](n % 12) >= 0).to(outputs["sums"])
    return app, outputs
