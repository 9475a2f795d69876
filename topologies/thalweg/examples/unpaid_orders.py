"""Orders that are still unpaid after an hour."""

from dataclasses import dataclass
from datetime import datetime

from thalweg.dsl import Topic, Topology, hours, seconds


@dataclass(frozen=True)
class Order:
    cents: int
    at: datetime


@dataclass(frozen=True)
class Payment:
    at: datetime


ORDERS = Topic("orders", key=str, value=Order)  # all three are keyed by order
PAYMENTS = Topic("payments", key=str, value=Payment)
UNPAID = Topic("unpaid-orders", key=str, value=Order)

app = Topology("unpaid-orders")
orders = app.stream(ORDERS, event_time=lambda o: o.at, out_of_order=seconds(30))
payments = app.stream(PAYMENTS, event_time=lambda p: p.at, out_of_order=seconds(30))
unpaid = orders.pattern().not_followed_by(payments).within(hours(1), name="unpaid")
unpaid.map(lambda match: match[0]).to(UNPAID)
