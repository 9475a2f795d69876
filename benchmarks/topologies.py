"""The benchmark's jobs on thalweg, written as a user would write them."""

import hashlib
from dataclasses import dataclass, make_dataclass
from datetime import timedelta
from typing import Any

from msgspec import Struct

from benchmarks import schemas
from thalweg.dsl import (
    Avro,
    Context,
    Hopping,
    Processor,
    Session,
    Stream,
    Topic,
    Topology,
    Tumbling,
    Windowed,
    minutes,
    seconds,
)
from thalweg.sql import SqlTable


class Click(Struct, frozen=True):
    id: int
    user: str
    product: str
    page: str
    cents: int
    at: int


def click_class(job: str) -> Any:
    if job == "rekey-pydantic":
        import pydantic  # The other jobs' memory is measured without it.

        return pydantic.create_model("Click", **Click.__annotations__)
    if job == "rekey-dataclass":
        return make_dataclass("Click", list(Click.__annotations__.items()), frozen=True)
    return Click


class Priced(Struct, frozen=True):
    id: int
    product: str
    cents: int


class Pair(Struct, frozen=True):
    click: int
    order: int


@dataclass
class Profile:
    """A kibibyte of state."""

    clicks: int = 0
    notes: bytes = b""

    def add(self, click: Click) -> "Profile":
        self.clicks += 1
        self.notes = self.notes or hashlib.shake_128(click.user.encode()).digest(1024)  # does not compress
        return self


class Remind(Processor[str, Click, int]):
    def __init__(self, after: timedelta) -> None:
        self._after = after // timedelta(milliseconds=1)

    def on_record(self, click: Click, ctx: Context[str, int], /) -> None:
        ctx.set_timer("remind", at=click.at + self._after)

    def on_timer(self, name: str, ctx: Context[str, int], /) -> None:
        ctx.emit(1)


def build(job: str, name: str, source: str, second_source: str, output: str, database: str = "") -> Topology:
    app = Topology(name)

    def read(topic: str, out_of_order: int = 10) -> Stream[str, Click]:
        click = click_class(job)
        clicks = Topic(topic, key=str, value=Avro(Click, schemas.CLICK) if job == "avro" else click)
        return app.stream(clicks, event_time=lambda c: c.at, out_of_order=seconds(out_of_order))

    def regrouped_thrice() -> Stream[str, Priced]:
        priced = clicks.map(lambda c: Priced(c.id, c.product, c.cents)).typed(Priced)
        by_id = priced.group_by(lambda p: str(p.id), key=str, name="by-id")
        by_price = by_id.group_by(lambda p: str(p.cents), key=str, name="by-price")
        return by_price.group_by(lambda p: p.product, key=str, name="by-product")

    clicks = read(source, out_of_order=0) if job.startswith("chain") else read(source)
    counts = Topic(output, key=str, value=Windowed[int])
    numbers = Topic(output, key=str, value=int)
    match job:
        case "rekey" | "rekey-dataclass" | "rekey-pydantic":
            by_product = clicks.group_by(lambda c: c.product, key=str, name="by-product")
            by_product.window(Tumbling(minutes(1))).count(name="counts").to(counts)
        case "count" | "users":
            clicks.window(Tumbling(minutes(1))).count(name="counts").to(counts)
        case "hop":
            clicks.window(Hopping(minutes(10), minutes(1))).count(name="counts").to(counts)
        case "sessions":
            clicks.window(Session(seconds(30))).count(name="counts").to(counts)
        case "filter" | "avro":
            priced = Topic(output, key=str, value=Avro(Priced, schemas.PRICED) if job == "avro" else Priced)
            clicks.filter(lambda c: c.cents >= 1000).map(lambda c: Priced(c.id, c.product, c.cents)).to(priced)
        case "chain":
            regrouped_thrice().to(Topic(output, key=str, value=Priced))
        case "chain-windows":
            regrouped_thrice().window(Tumbling(seconds(0.5))).count(name="counts").to(counts)
        case "deliver":
            kept = clicks.filter(lambda c: c.cents >= 1000).map(lambda c: Priced(c.id, c.product, c.cents))
            kept.typed(Priced).deliver(SqlTable(database, "clicks", key="buyer"), name="clicks")
        case "join":
            near = clicks.near(read(second_source), before=seconds(0), after=seconds(10))
            near.join(lambda c, order: Pair(c.id, order.id), name="pairs").to(Topic(output, key=str, value=Pair))
        case "in-order":
            clicks.in_order(name="sorted").map(lambda c: Priced(c.id, c.product, c.cents)).to(
                Topic(output, key=str, value=Priced)
            )
        case "collect":
            lists = clicks.window(Tumbling(minutes(1))).collect(name="lists")
            lists.map(lambda window: Windowed(window.start, window.end, len(window.value))).to(counts)
        case "totals":
            clicks.count(name="totals").to(numbers)
        case "exposed-totals":
            totals = clicks.count(name="totals")
            totals.to(numbers)
            app.expose(totals)
        case "repeats":
            clicks.merge(read(second_source)).count(name="totals").to_stream().of_type(int).filter(
                lambda count: count > 1
            ).to(numbers)
        case "regrouped-repeats":
            by_user = clicks.merge(read(second_source)).group_by(lambda c: c.user, key=str, name="by-user")
            by_user.count(name="totals").to_stream().of_type(int).filter(lambda count: count > 1).to(numbers)
        case "profiles":
            clicks.aggregate(Profile, Profile.add, name="profiles").map(lambda p: p.clicks).to(numbers)
        case "near-timers" | "far-timers":
            clicks.process(Remind(seconds(30 if job == "near-timers" else 300)), name="remind").to(numbers)
        case _:
            raise ValueError(f"No such job: {job}")
    return app
