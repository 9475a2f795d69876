"""An app with every kind of stored thing, and its input. The fixtures depend on both, so neither may change."""

import random
from dataclasses import dataclass

from thalweg.dsl import (
    Avro,
    Count,
    Hopping,
    ListState,
    MapState,
    Processor,
    Session,
    Sliding,
    Topic,
    Topology,
    Tumbling,
    ValueState,
    milliseconds,
)

SCHEMA = """{"type": "record", "name": "Sale",
             "fields": [{"name": "shop", "type": "string"}, {"name": "cents", "type": "long"}]}"""


@dataclass(frozen=True)
class Sale:
    shop: str
    cents: int


class Remember(Processor[str, Sale, str]):
    last = ValueState("last", Sale, ttl=milliseconds(500))
    recent = ListState("recent", int, ttl=milliseconds(150))
    by_shop = MapState("by-shop", str, int)

    def on_record(self, sale, ctx):
        by_shop = ctx.state(self.by_shop)
        by_shop[sale.shop] = by_shop.get(sale.shop, 0) + sale.cents
        ctx.state(self.recent).append(sale.cents)
        ctx.emit(repr((ctx.state(self.last).get(), list(ctx.state(self.recent)), sorted(by_shop.items()))))
        ctx.state(self.last).set(sale)
        ctx.set_timer("quiet", at=ctx.timestamp + 60)
        if sale.cents % 7 == 0:
            ctx.set_timer(f"wall-{ctx.timestamp}", at=ctx.now + 3_600_000, wall_clock=True)

    def on_timer(self, name, ctx):
        ctx.emit(name)


SALES, RATES = Topic("sales", key=str, value=Sale), Topic("rates", key=str, value=int)
NAMES = Topic("names", key=str, value=str)
RESULTS = Topic("results", key=str, value=str)

app = Topology("everything")
options = {"out_of_order": milliseconds(40), "idle_after": None}
sales = app.stream(SALES, **options)
rates = app.table(RATES, name="rates", history=milliseconds(1000), **options)
names = app.global_table(NAMES, name="names")
by_shop = sales.with_headers(lambda _: {"via": b"till"}).group_by(lambda sale: sale.shop, key=str, name="by-shop")
counted = sales.group_by(lambda sale: sale.shop, key=str, name="counted")
tumbling, hopping = Tumbling(milliseconds(100)), Hopping(milliseconds(150), milliseconds(50))
dear, cheap = sales.branch(lambda sale: sale.cents > 50)
latest = sales.to_table(name="latest")


def cents(sale):
    return sale.cents


def add(total, sale):
    return total + sale.cents


streams = {
    "count": counted.window(tumbling, lateness=milliseconds(50)).count(name="count").map(lambda window: window.value),
    "sum": by_shop.window(hopping).sum(lambda sale: sale.cents / 8, name="sum"),
    "stats": by_shop.window(tumbling).stats(cents, name="stats"),
    "collect": by_shop.window(hopping).collect(name="collect"),
    "top": by_shop.window(tumbling).top(2, by=cents, name="top"),
    "unmerged": by_shop.window(hopping).aggregate(int, add, name="unmerged"),
    "sliding": sales.window(Sliding(milliseconds(80))).sum(cents, name="sliding"),
    "sessions": sales.window(Session(milliseconds(50))).aggregate(int, add, merge=int.__add__, name="sessions"),
    "threes": sales.window(Count(3)).collect(name="threes"),
    "near": dear.near(cheap, before=milliseconds(30), after=milliseconds(30)).outer_join(
        lambda *pair: pair, name="near"
    ),
    "as-of": sales.as_of(rates).left_join(lambda *pair: pair, name="as-of"),
    "remember": sales.in_order(name="sorted").process(Remember(), name="remember"),
    "pattern": dear.followed_by(cheap).times(2).within(milliseconds(200), name="pattern"),
    "lookup": sales.lookup(names, lambda sale: sale.shop, lambda *pair: pair),
}
for label, stream in streams.items():
    stream.map(lambda value, label=label: f"{label} {value!r}").to(RESULTS)

tables = {
    "running-count": sales.count(name="running-count"),
    "running-sum": sales.sum(cents, name="running-sum", ttl=milliseconds(10_000)),
    "avro": sales.aggregate(
        tuple,
        lambda old, sale: Sale(sale.shop, sale.cents + (old.cents if old else 0)),
        serde=Avro(Sale, SCHEMA),
        name="avro",
    ),
    "regrouped": latest.group_by(lambda sale: sale.shop, key=str, name="regroup").sum(cents, name="regrouped"),
}


def records():
    """(topic, key, value, time). The fixtures were made after the first `FIRST_PART`."""
    rng = random.Random(1)
    made = [(NAMES, shop, shop.upper(), 1) for shop in "xy"]
    for time in range(1000, 1900, 10):
        key = rng.choice("abcd")
        if time % 70 == 0:
            made.append((RATES, key, rng.randint(1, 9), time))
        made.append((SALES, key, Sale(rng.choice("xyz"), rng.randint(1, 99)), time - rng.choice([0, 0, 25])))
    return made


FIRST_PART = 60
