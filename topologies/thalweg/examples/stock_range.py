"""A stock's lowest and highest price over ten minutes, every minute."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from thalweg.dsl import Hopping, Stats, Topic, Topology, Windowed, minutes, seconds


@dataclass(frozen=True)
class Trade:
    price: Decimal
    at: datetime


@dataclass(frozen=True)
class Range:
    low: Decimal
    high: Decimal


def price_range(prices: Windowed[Stats[Decimal]]) -> Windowed[Range]:
    return Windowed(prices.start, prices.end, Range(prices.value.min, prices.value.max))


TRADES = Topic("trades", key=str, value=Trade)  # keyed by symbol
RANGES = Topic("price-ranges", key=str, value=Windowed[Range])

app = Topology("stock-range")
trades = app.stream(TRADES, event_time=lambda t: t.at, out_of_order=seconds(2))
prices = trades.window(Hopping(minutes(10), minutes(1))).stats(lambda t: t.price, name="prices")
prices.map(price_range).to(RANGES)
