"""Clicks per product per minute."""

from dataclasses import dataclass

from thalweg.dsl import Topic, Topology, Tumbling, Windowed, minutes, seconds


@dataclass(frozen=True)
class Click:
    product: str
    at: int  # epoch milliseconds; an aware datetime works too


CLICKS = Topic("clicks", key=str, value=Click)
COUNTS = Topic("click-counts", key=str, value=Windowed[int])  # {"start": ms, "end": ms, "value": n}

app = Topology("shop")
clicks = app.stream(CLICKS, event_time=lambda c: c.at, out_of_order=seconds(10))
by_product = clicks.group_by(lambda c: c.product, key=str, name="by-product")
by_product.window(Tumbling(minutes(1))).count(name="clicks-per-minute").to(COUNTS)
