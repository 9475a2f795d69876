"""What a user's `mypy --strict` sees. Under it, an `ignore` that is not needed is an error too."""

import subprocess
import sys

import pytest

PROGRAM = """
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import assert_type

import numpy as np
from numpy.typing import NDArray

from thalweg.dsl import Context, Delivery, Destination, GlobalTable, Processor, SideOutput, Stream, Topic, Topology
from thalweg.dsl import seconds

@dataclass(frozen=True)
class Order:
    item: str
    cents: int

def items(orders: list[Order]) -> Sequence[str]:
    return [order.item for order in orders]

def model(orders: list[Order]) -> NDArray[np.float64]:
    return np.zeros(len(orders))

ORDERS, COUNTS = Topic("orders", key=str, value=Order), Topic("counts", key=str, value=int)
PRICES = Topic("prices", key=str, value=float)
app = Topology("shop")
orders = app.stream(ORDERS)

assert_type(orders.distinct(lambda order: (order.item, order.cents), within=seconds(1), name="a"), Stream[str, Order])
orders.distinct(lambda order: order.id, within=seconds(1), name="b")  # type: ignore[attr-defined]
assert_type(orders.map_batch(lambda batch: [order.cents for order in batch]), Stream[str, int])
assert_type(orders.map_batch(items), Stream[str, str])
orders.map_batch(model).to(PRICES)
orders.map_batch(lambda batch: np.array([order.cents for order in batch]) / 100).to(PRICES)
orders.map_batch(lambda batch: [order.price for order in batch])  # type: ignore[attr-defined]
orders.map_batch(len)  # type: ignore[arg-type]
orders.route(lambda order: ORDERS if order.cents else f"orders-{order.item}", to=[ORDERS])
orders.route(lambda order: order.region, to=[ORDERS])  # type: ignore[attr-defined]
orders.route(lambda order: order.item, to=[COUNTS])  # type: ignore[list-item]
app.publish_watermarks(PRICES)
assert_type(app.stream(COUNTS, follow=["till", "web"]), Stream[str, int])
app.stream(COUNTS, follow=app)  # type: ignore[arg-type]

class Checker(Processor[str, Order, str]):
    large = SideOutput("large", int)

    def __init__(self, limits: GlobalTable[str, int]) -> None:
        self.limits = limits

    def on_record(self, order: Order, ctx: Context[str, str]) -> None:
        assert_type(ctx.table(self.limits), Mapping[str, int])
        ctx.emit_to(self.large, order.cents)
        ctx.emit_to(self.large, order.item)  # type: ignore[misc]
        ctx.set_timer("later", after=seconds(1))
        ctx.set_timer("later", after=1000)  # type: ignore[arg-type]

checked = orders.process(Checker(app.global_table(COUNTS, name="c")), name="d")
assert_type(checked.output(Checker.large), Stream[str, int])

class Unfinished(Destination[str, Order]):
    def position(self, lane: str) -> int:
        return 0

class Least(Unfinished):
    def write(self, delivery: Delivery[str, Order]) -> None:
        print(delivery.rows)

orders.deliver(Least(), name="e")
Unfinished()  # type: ignore[abstract]
"""


@pytest.mark.slow
def test_mypy_follows_the_types_and_finds_each_mistake(tmp_path):
    (tmp_path / "shop.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "shop.py"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert report.returncode == 0, report.stdout
