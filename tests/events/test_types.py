"""What a user's `mypy --strict` makes of joins, processors and patterns."""

import subprocess
import sys

import pytest

# An ignore that is not needed is an error under --strict, so each one asserts that its mistake is found.
PROGRAM = """
from collections.abc import MutableMapping
from typing import assert_type

from thalweg.dsl import *

app, second = Topology("app"), seconds(1)
numbers = app.stream(Topic("numbers", key=str, value=int))
texts = app.stream(Topic("texts", key=str, value=str))
blobs = app.stream(Topic("blobs", key=str, value=bytes))

pattern = numbers.followed_by(texts, where=lambda number, text: number > len(text)).times(2)
guarded = pattern.not_followed_by(blobs, where=lambda number, texts, blob: texts[0].encode() == blob)
found = guarded.followed_by(blobs).within(second, name="a")
assert_type(found, Matches[str, tuple[int, list[str], bytes], int | str | bytes, int])
assert_type(numbers.pattern().times(3).within(second, name="b").timed_out, Stream[str, list[int]])

near = numbers.near(texts, before=second, after=second)
assert_type(near.left_join(lambda number, text: number + len(text or ""), name="c"), WithLate[str, int, int | str])
near.left_join(lambda number, text: text.upper(), name="d")  # type: ignore[union-attr]
as_of = numbers.as_of(texts.to_table(name="e", history=second))
assert_type(as_of.join(lambda number, text: text * number, name="f"), WithLate[str, str, int])

orders, names = numbers.to_table(name="aa"), app.table(Topic("names", key=int, value=str), name="bb")

assert_type(orders.join_on(names, lambda n: n // 10, lambda n, name: name * n, name="cc"), Table[str, str])
assert_type(orders.left_join_on(names, lambda n: n or None, lambda n, name: name is None, name="dd"), Table[str, bool])
orders.left_join_on(names, lambda n: n, lambda n, name: name.upper(), name="ee")  # type: ignore[union-attr]
orders.join_on(names, lambda n: str(n), lambda n, name: n, name="ff")  # type: ignore[arg-type, return-value]

assert_type(numbers.join_stream(texts, lambda n, text: text * n, name="gg", ttl=second), Stream[str, str])
numbers.join_stream(texts, lambda n, text: text.real, name="hh")  # type: ignore[attr-defined]

counts, lists = numbers.window(Tumbling(second)).count(name="ii"), texts.window(Tumbling(second)).collect(name="jj")
both = counts.same_window(lists)
assert_type(both, SameWindow[str, int, list[str]])
picked = both.join(lambda count, words: words[count], name="kk")
assert_type(picked, WithLate[str, Windowed[str], Windowed[int] | Windowed[list[str]]])
both.outer_join(lambda count, words: count.real, name="ll")  # type: ignore[union-attr]
counts.same_window(texts)  # type: ignore[arg-type]

class Keeper(Processor[str, int, str]):
    cell = ValueState("cell", int)
    items = ListState("items", str)
    entries = MapState("entries", str, float)

    def on_record(self, number: int, ctx: Context[str, str]) -> None:
        assert_type(ctx.state(self.cell).get(), int | None)
        assert_type(list(ctx.state(self.items)), list[str])
        assert_type(ctx.state(self.entries), MutableMapping[str, float])
        ctx.emit(number)  # type: ignore[arg-type]

kept = numbers.process(Keeper(), name="g")
assert_type(kept, Processed[str, str])
assert_type(kept.store(Keeper.cell), Store[str, Cell[int]])
texts.process(Keeper(), name="h")  # type: ignore[arg-type]
"""


@pytest.mark.slow
def test_mypy_follows_the_types_and_finds_each_mistake(tmp_path):
    (tmp_path / "shop.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "shop.py"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert report.returncode == 0, report.stdout
