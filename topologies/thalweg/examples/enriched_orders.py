"""Orders enriched from changing customer and product tables, and each shop's revenue for each day in Berlin."""

from dataclasses import dataclass
from datetime import datetime

from thalweg.dsl import Calendar, Topic, Topology, Windowed, agg, minutes


@dataclass(frozen=True)
class Order:
    shop: str
    customer: str
    product: str | None
    cents: int
    at: datetime


@dataclass(frozen=True)
class Customer:
    country: str


@dataclass(frozen=True)
class Product:
    title: str


@dataclass(frozen=True)
class Details:
    cents: int
    country: str
    title: str | None


@dataclass(frozen=True)
class Revenue:
    orders: int
    cents: int


ORDERS = Topic("shop-orders", key=str, value=Order)
CUSTOMERS = Topic("customers", key=str, value=Customer)
PRODUCTS = Topic("products", key=str, value=Product)
DETAILS = Topic("order-details", key=str, value=Details).with_tombstones()
REVENUE = Topic("daily-revenue", key=str, value=Windowed[Revenue])


def with_country(order: Order, customer: Customer) -> tuple[Order, str]:
    return order, customer.country


def with_title(known: tuple[Order, str], product: Product | None) -> Details:
    return Details(known[0].cents, known[1], product.title if product else None)


app = Topology("enriched-orders")
orders = app.stream(ORDERS, event_time=lambda o: o.at, out_of_order=minutes(5))
details = (
    orders.to_table(name="orders")
    .join_on(app.table(CUSTOMERS, name="customers"), lambda o: o.customer, with_country, name="with-country")
    .left_join_on(app.table(PRODUCTS, name="products"), lambda known: known[0].product, with_title, name="details")
)
details.to(DETAILS)

days = orders.group_by(lambda o: o.shop, key=str, name="by-shop").window(Calendar("day", zone="Europe/Berlin"))
days.compute(agg.fields(Revenue, orders=agg.count(), cents=agg.sum(lambda o: o.cents)), name="revenue").to(REVENUE)
