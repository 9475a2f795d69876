"""Every kind of partial result that a combined frame can hold.

A fixture depends on this app and its input, so neither may change.
"""

from dataclasses import dataclass
from decimal import Decimal

from tests.stored.combinations import RESULTS, SALES, Sale, cents, euros, tenths
from tests.stored.combinations import records as every_record
from thalweg.dsl import Hopping, Topology, Tumbling, agg
from thalweg.dsl import milliseconds as ms


@dataclass(frozen=True)
class Summary:
    n: int
    dear: int
    total: Decimal
    mean: float
    low: float
    high: str
    first: int
    last: int
    distinct: int
    median: int
    best: list[Sale]


def copies(sale) -> list[Sale]:
    """Enough for any batch to be worth combining."""
    return [Sale(sale.shop, sale.cents + more) for more in range(40)]


SUMMARY = agg.fields(
    Summary,
    n=agg.count(),
    dear=agg.count(lambda sale: sale.cents > 50),
    total=agg.sum(euros),
    mean=agg.mean(tenths),
    low=agg.min(tenths),
    high=agg.max(lambda sale: str(sale.cents)),
    first=agg.first(cents),
    last=agg.last(cents),
    distinct=agg.distinct(cents),
    median=agg.quantile(cents, 0.5),
    best=agg.top(2, by=cents),
)

app = Topology("combined")
sales = app.stream(SALES, out_of_order=ms(200), idle_after=None).flat_map(copies).typed(Sale)
counted, windowed, tabled = (
    sales.group_by(lambda sale: sale.shop, key=str, name=name) for name in ("counted", "windowed", "tabled")
)
streams = {
    "count": counted.window(Hopping(ms(150), ms(50))).count(name="count"),
    "stats": windowed.window(Tumbling(ms(100))).stats(tenths, name="stats"),
    "sum": windowed.window(Tumbling(ms(70))).sum(euros, name="sum"),
    "summary": windowed.window(Hopping(ms(100), ms(50))).compute(SUMMARY, name="summary"),
}
tables = {"rows": tabled.count(name="rows"), "summaries": tabled.compute(SUMMARY, name="summaries")}
for label, stream in streams.items():
    stream.map(lambda value, label=label: f"{label} {value!r}").to(RESULTS)


def records():
    return [record for record in every_record() if record[0] is SALES]


FIRST_PART = 20
