"""A processor's global tables, side outputs, and timers that are set by a duration."""

import pytest

from thalweg.cli.describe import describe
from thalweg.core.errors import RecordError, RefusedError
from thalweg.dsl import Processor, SideOutput, Skip, Topic, Topology, seconds
from thalweg.dsl.topology import plan_of
from thalweg.testing import Driver

IN, OUT, SIDE = (Topic(name, key=str, value=str) for name in ("in", "out", "side"))
RULES = Topic("rules", key=str, value=list[int])


class Scripted(Processor[str, str, str]):
    notes = SideOutput("notes", str)

    def __init__(self, script, **attributes):
        self.script = script
        vars(self).update(attributes)

    def on_record(self, value, ctx):
        self.script(self, value, ctx)

    def on_timer(self, name, ctx):
        ctx.emit_to(self.notes, name)


def running(script, **options):
    app = Topology("app")
    processor = Scripted(script, rules=app.global_table(RULES, name="rules"))
    processed = app.stream(IN, **options).process(processor, name="step")
    processed.to(OUT)
    processed.output(Scripted.notes).to(SIDE)
    return Driver(app, now=1_000_000)


def test_a_global_table_is_a_mapping_that_follows_its_topic():
    seen = []

    def look(self, value, ctx):
        rules = ctx.table(self.rules)
        seen.append((bool(rules), len(rules), list(rules), list(rules.items()), rules.get(value), None in rules))
        for row in (*rules.values(), rules.get(value, [])):
            row.append(0)

    with running(look) as driver:
        driver.send(IN, "k", "a")
        driver.send(RULES, "b", [2])
        driver.send(RULES, "a", [1])
        driver.send(IN, "k", "a")
        driver.send(RULES, "a", None)
        driver.send(IN, "k", "a")
        driver.restart(lose_disk=True)
        driver.send(IN, "k", "b")
    assert seen == [
        (False, 0, [], [], None, False),
        (True, 2, ["a", "b"], [("a", [1]), ("b", [2])], [1], False),
        (True, 1, ["b"], [("b", [2])], None, False),
        (True, 1, ["b"], [("b", [2])], [2], False),
    ]


def test_iterating_a_large_table_does_not_fill_the_cache():
    cached = []

    def total(self, value, ctx):
        ctx.emit(str(sum(row[0] for _, row in ctx.table(self.rules).items())))
        cached.append(driver._worker().global_tables.store("rules").cached_bytes)

    with running(total) as driver:
        with driver.batch():
            for number in range(1200):
                driver.send(RULES, str(number), [number])
        driver.restart()
        driver.send(IN, "k", "")
        assert (driver.read(OUT), cached) == ([("k", str(sum(range(1200))))], [0])


def test_a_call_that_fails_leaves_nothing_on_any_output():
    def split(self, value, ctx):
        ctx.emit_to(self.notes, value)
        ctx.emit(value)
        assert value != "bad"

    with running(split, on_error=Skip()) as driver:
        with driver.batch():
            for time, value in enumerate(["a", "bad", "b"]):
                driver.send(IN, "k", value, timestamp=time, headers={"h": value.encode()})
        for topic in (OUT, SIDE):
            found = [(each.key, each.value, each.timestamp, each.headers) for each in driver.read_records(topic)]
            assert found == [("k", "a", 0, {"h": b"a"}), ("k", "b", 2, {"h": b"b"})]


def test_a_side_output_has_its_own_serde_and_copies_its_values():
    lists = SideOutput("lists", list[int])

    def grow(self, value, ctx):
        ctx.emit_to(lists, numbers := [1])
        numbers.append(2)

    app = Topology("app")
    table = app.stream(IN).process(Scripted(grow, lists=lists), name="step").output(lists).to_table(name="last")
    with Driver(app) as driver:
        driver.send(IN, "k", "")
        driver.restart(lose_disk=True)
        assert driver.query(table, "k") == [1]


def test_an_upgrade_knows_side_outputs_by_name():
    def counting(counted, *names):
        app, sides = Topology("app"), {name: SideOutput(name, str) for name in names}
        app.stream(IN).process(Scripted(print, **sides), name="step").output(sides[counted]).count(name="n")
        return app

    with Driver(counting("b", "b")) as driver:
        driver.restart(app=counting("b", "a", "b"))
        with pytest.raises(RefusedError, match=r"was fed by .*output b.* now fed by .*output a"):
            driver.restart(app=counting("a", "a", "b"))


def test_describe_names_side_outputs_and_marks_a_global_table():
    [stage] = describe(running(print)._plan).stages
    assert [step.inputs[0].output for step in stage if step.writes] == ["main", "notes"]
    app = Topology("app")
    reader = Scripted(print, rules=app.global_table(RULES, name="rules"))
    app.stream(IN).in_order(name="sorted").process(reader, name="step")
    assert "global table" in plan_of(app).steps[-1].caveat


def test_a_duration_runs_from_the_record_or_from_the_clock():
    def remind(self, value, ctx):
        ctx.set_timer("event", after=seconds(5))
        ctx.set_timer("clock", after=seconds(5), wall_clock=True)

    with running(remind) as driver:
        driver.send(IN, "k", "", timestamp=100)
        driver.advance_watermark(5_100)
        driver.advance_clock(seconds(4.999))
        assert driver.read(SIDE) == []
        driver.advance_watermark(5_101)
        driver.advance_clock(seconds(0.001))
        found = [(each.value, each.timestamp) for each in driver.read_records(SIDE)]
        assert found == [("event", 5_100), ("clock", 1_005_000)]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda ctx: ctx.set_timer("t"), "needs either at= a time or after= a timedelta"),
        (lambda ctx: ctx.set_timer("t", at=1, after=seconds(1)), "needs either at="),
        (lambda ctx: ctx.set_timer("t", after=1000), "needs either at="),
        (lambda ctx: ctx.emit_to(SideOutput("other", str), ""), r"SideOutput\('other'\) is not declared"),
        (lambda ctx: ctx.table(Topology("b").global_table(RULES, name="t")), "does not declare that table"),
    ],
)
def test_a_wrong_call_says_what_to_do(call, words):
    with running(lambda self, value, ctx: call(ctx)) as driver, pytest.raises(RecordError, match=words):
        driver.send(IN, "k", "")
