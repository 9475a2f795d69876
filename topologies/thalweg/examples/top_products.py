"""Clicks per product per minute, and each minute's top three: a window after a window."""

from dataclasses import dataclass

from thalweg.dsl import Record, Topic, Topology, Tumbling, Windowed, minutes, seconds


@dataclass(frozen=True)
class Click:
    product: str
    at: int


@dataclass(frozen=True)
class Score:
    product: str
    clicks: int


def score(count: Record[str, Windowed[int]]) -> Score:
    return Score(count.key, count.value.value)


CLICKS = Topic("product-clicks", key=str, value=Click)
COUNTS = Topic("product-counts", key=str, value=Windowed[int])
TOP_THREE = Topic("top-three", key=str, value=Windowed[list[Score]])

app = Topology("top-products")
clicks = app.stream(CLICKS, event_time=lambda c: c.at, out_of_order=seconds(10))
by_product = clicks.group_by(lambda c: c.product, key=str, name="by-product")
counts = by_product.window(Tumbling(minutes(1))).count(name="clicks-per-minute")
counts.to(COUNTS)

# A count is stamped with the last millisecond of its minute, so it falls into the same minute again.
together = counts.records().map(score).group_by(lambda _: "all", key=str, name="together")
together.window(Tumbling(minutes(1))).top(3, by=lambda s: s.clicks, name="top-three").to(TOP_THREE)
