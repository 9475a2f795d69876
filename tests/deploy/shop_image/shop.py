"""A user's app. SHOP keeps one test's topics from another's, and SHOP_MINUTES makes an upgrade that does not fit."""

import os
from dataclasses import dataclass

from thalweg.dsl import Topic, Topology, Tumbling, Windowed, minutes, seconds

NAME = os.environ["SHOP"]
WINDOW = Tumbling(minutes(int(os.environ.get("SHOP_MINUTES", "1"))))


@dataclass(frozen=True)
class Click:
    product: str
    at: int


app = Topology(NAME)
clicks = app.stream(
    Topic(f"{NAME}-clicks", key=str, value=Click), event_time=lambda c: c.at, out_of_order=seconds(10), idle_after=None
)
by_product = clicks.group_by(lambda c: c.product, key=str, name="by-product")
by_product.window(WINDOW).count(name="per-minute").to(Topic(f"{NAME}-counts", key=str, value=Windowed[int]))
app.expose(by_product.count(name="totals"))
