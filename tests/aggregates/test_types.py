"""What a user's `mypy --strict` sees of aggregates."""

import re
import subprocess
import sys

import pytest

PROGRAM = """
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import assert_type

from thalweg.dsl import Aggregator, Calendar, LookedBack, Results, Table, Topic, Topology, agg, minutes
from thalweg.testing import Driver

@dataclass(frozen=True)
class Order:
    item: str
    price: Decimal
    at: datetime

@dataclass(frozen=True)
class Features:
    n: int
    total: Decimal

@dataclass(frozen=True)
class Scored:
    order: Order
    recent: Features

class Longest(Aggregator[Order, int]):
    def initial(self) -> int:
        return 0
    def add(self, longest: int, order: Order) -> int:
        return max(longest, len(order.item))
    def result(self, longest: int) -> int:
        return longest

ORDERS = Topic("orders", key=str, value=Order)
app = Topology("shop")
orders = app.stream(ORDERS)
days = orders.window(Calendar("day", zone="Europe/Berlin"))
groups = app.table(ORDERS, name="t").group_by(lambda order: len(order.item), key=int, name="g")
assert_type(orders.compute(agg.count(), name="a"), Table[str, int])
assert_type(orders.compute(agg.count(lambda order: order.price > 1), name="a"), Table[str, int])
assert_type(orders.compute(agg.sum(lambda order: order.price), name="a"), Table[str, Decimal])
assert_type(orders.compute(agg.mean(lambda order: order.price), name="a"), Table[str, float])
assert_type(orders.compute(agg.min(lambda order: order.item), name="a"), Table[str, str])
assert_type(groups.compute(agg.max(lambda order: order.at), name="a"), Table[int, datetime])
assert_type(groups.compute(agg.first(lambda order: order), name="a"), Table[int, Order])
assert_type(groups.compute(agg.top(3, by=lambda order: order.price), name="a"), Table[int, list[Order]])
assert_type(orders.compute(agg.max_by(lambda order: (order.at, order.item)), name="a"), Table[str, Order])
assert_type(days.compute(agg.last(lambda order: order.item), name="a"), Results[str, str, Order])
assert_type(days.compute(agg.distinct(lambda order: order.item), name="a"), Results[str, int, Order])
assert_type(days.compute(agg.quantile(lambda order: order.price, 0.5), name="a"), Results[str, Decimal, Order])
assert_type(days.compute(Longest(), name="a"), Results[str, int, Order])
both = orders.compute(agg.fields(Features, n=agg.count(), total=agg.sum(lambda order: order.price)), name="a")
assert_type(both, Table[str, Features])
FEATURES: Aggregator[Order, Features] = agg.fields(Features, n=Longest(), total=agg.sum(lambda order: order.price))
scored = orders.look_back(minutes(1), FEATURES, Scored, name="a")
assert_type(scored, LookedBack[str, Scored, Features, Order])
assert_type(Driver(app).query(scored, "ann"), Features | None)
share = orders.look_back(minutes(1), agg.sum(lambda o: o.price), lambda order, total: order.price / total, name="a")
assert_type(share, LookedBack[str, Decimal, Decimal, Order])

orders.compute(agg.sum(lambda order: order.prise), name="a")  # wrong
orders.compute(agg.sum(lambda order: order.item), name="a")  # wrong
orders.compute(agg.max(lambda order: order), name="a")  # wrong
days.compute(agg.fields(Features, n=agg.count(), total=agg.sum(lambda order: order.prise)), name="a")  # wrong
groups.compute(agg.top(3, by=lambda order: (order.item, order)), name="a")  # wrong
orders.map(lambda order: order.item).compute(Longest(), name="a")  # wrong
orders.look_back(minutes(1), FEATURES, lambda order, recent: recent.m, name="a")  # wrong
Calendar("year", zone="UTC")  # wrong
"""


@pytest.mark.slow
def test_mypy_infers_through_aggregates_and_finds_each_mistake(tmp_path):
    (tmp_path / "shop.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "shop.py"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stdout
    found = {int(line) for line in re.findall(r"^shop.py:(\d+): error", report, re.MULTILINE)}
    assert found == {n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}, report
