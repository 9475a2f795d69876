"""What a user's `mypy --strict` sees."""

import re
import subprocess
import sys

import pytest

PROGRAM = """
from dataclasses import dataclass
from decimal import Decimal
from typing import assert_type

import msgspec

from thalweg.dsl import Json, Record, Stream, Table, Topic, Topology, seconds

@dataclass(frozen=True)
class Order:
    item: str
    price: Decimal
    at: int

class Heat(msgspec.Struct, tag=True):
    degrees: int

class Smoke(msgspec.Struct, tag=True):
    density: float

async def stock(order: Order) -> int:
    return 1

ORDERS = Topic("orders", key=str, value=Order)
COUNTS = Topic("counts", key=str, value=int)
SIGNS = Topic("signs", key=str, value=Json(Heat | Smoke))

app = Topology("shop")
orders = app.stream(ORDERS, event_time=lambda order: order.at, out_of_order=seconds(1))
counts = app.table(COUNTS, name="counts")
everywhere = app.global_table(COUNTS, name="everywhere")
assert_type(orders.map(lambda order: order.item).flat_map(lambda item: item.split()), Stream[str, str])
assert_type(orders.group_by(lambda order: order.at, key=int, name="a").count(name="b"), Table[int, int])
assert_type(orders.sum(lambda order: order.price, name="c"), Table[str, Decimal])
assert_type(orders.aggregate(list[str], lambda items, order: [*items, order.item], name="d"), Table[str, list[str]])
assert_type(orders.left_join(counts, lambda order, count: count), Stream[str, int | None])
assert_type(orders.lookup(everywhere, lambda order: order.item, lambda order, count: count or 0), Stream[str, int])
assert_type(orders.records(), Stream[str, Record[str, Order]])
assert_type(orders.map_async(stock), Stream[str, int])
assert_type(app.stream(ORDERS.with_tombstones()).to_table(name="e"), Table[str, Order])
assert_type(counts.outer_join(counts, lambda a, b: (a, b)), Table[str, tuple[int | None, int | None]])
assert_type(counts.group_by(lambda n: n % 2, key=int, name="f").sum(lambda n: n / 2, name="g"), Table[int, float])
app.stream(SIGNS).of_type(Heat).to(SIGNS)
counts.to(COUNTS)
counts.to_stream().to(COUNTS.with_tombstones())

orders.map(lambda order: order.itme)  # wrong
app.stream(ORDERS, event_time=lambda order: order.when)  # wrong
orders.to(COUNTS)  # wrong
orders.with_key(lambda order: order.at).to(ORDERS)  # wrong
counts.to_stream().to(COUNTS)  # wrong
orders.left_join(counts, lambda order, count: count + 1)  # wrong
orders.sum(lambda order: order.item, name="h")  # wrong
app.stream(SIGNS).map(lambda sign: sign.degrees)  # wrong
"""


@pytest.mark.slow
def test_mypy_infers_through_lambdas_and_finds_each_mistake(tmp_path):
    (tmp_path / "shop.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "shop.py"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240).stdout
    found = {int(line) for line in re.findall(r"^shop\.py:(\d+): error", report, re.MULTILINE)}
    assert found == {at for at, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}, report
