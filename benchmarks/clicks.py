"""The input: seeded clicks, as columns. A shorter input of the same kind is a prefix of a longer one."""

import hashlib
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate, count
from pathlib import Path
from random import Random
from typing import Final, Literal, TypedDict

from confluent_kafka import murmur2

SECOND: Final = 1000
MINUTE: Final = 60 * SECOND
START: Final = 1_704_067_200_000
CLICKS_A_MINUTE: Final = 100_000
DISORDER: Final = 2 * SECOND
CLICKS_AN_ORDER: Final = 4
ORDER_DELAY: Final = 3 * SECOND

CLOSERS: Final = 32
"""Far-later records at the end of each partition, which close every window. Enough to reach all after a re-keying."""
CLOSING: Final = "closing"


class Row(TypedDict):
    id: int
    user: str
    product: str
    page: str
    cents: int
    at: int


@dataclass(frozen=True)
class Clicks:
    """Describes one input topic."""

    records: int
    key: Literal["user", "product"] = "user"
    users: int = 100_000
    spread: Literal["uniform", "in-turn", "skewed"] = "uniform"
    """How users are drawn. "skewed" visits each once, in turn, and then follows Zipf's law."""
    hot_share: float = 0.0
    """The share of the clicks that go to one product, before the rest are spread over all."""
    partitions: int = 4
    encoding: Literal["json", "avro"] = "json"
    padding: int = 0
    """How many characters that do not compress are added to each click's page."""
    follow_up: bool = False
    """Makes these the orders that follow some of the clicks."""

    @property
    def name(self) -> str:
        """Changes with the description and with this file, so that a broker's copy is never stale."""
        digest = hashlib.sha256(repr(self).encode() + Path(__file__).read_bytes()).hexdigest()
        return f"clicks-{self.records}-{digest[:10]}"

    def orders(self) -> "Clicks":
        return replace(self, records=self.records // CLICKS_AN_ORDER, follow_up=True)


@dataclass(frozen=True)
class Columns:
    """A record's id is its position."""

    users: list[str]
    products: list[str]
    cents: list[int]
    times: list[int]

    def rows(self, padding: int = 0) -> Iterator[Row]:
        for number, (user, product, cents, at) in enumerate(
            zip(self.users, self.products, self.cents, self.times, strict=True)
        ):
            noise = b64encode(Random(number).randbytes(padding * 3 // 4)).decode() if padding else ""
            yield Row(id=number, user=user, product=product, page="/catalogue/item" + noise, cents=cents, at=at)


def closing_rows(clicks: Clicks, partition: int) -> Iterator[Row]:
    at = generate(clicks).times[-1] + 60 * MINUTE
    names = (f"{CLOSING}-{number}" for number in count())
    keys = (name for name in names if murmur2(name.encode(), clicks.partitions) == partition)
    for number in range(CLOSERS):
        row = Row(id=-1, user=f"{CLOSING}-{number}", product=f"{CLOSING}-{number}", page="", cents=0, at=at)
        row[clicks.key] = next(keys)
        yield row


def user_name(number: int) -> str:
    return f"user-{number}"


@lru_cache(maxsize=4)
def generate(clicks: Clicks) -> Columns:
    if clicks.follow_up:
        return _orders(clicks)
    return Columns(
        users=_users(clicks),
        products=_products(clicks),
        cents=Random("cents").choices(range(10_000), k=clicks.records),
        times=_times(range(clicks.records), START + DISORDER),
    )


def _orders(orders: Clicks) -> Columns:
    clicks = generate(replace(orders, records=orders.records * CLICKS_AN_ORDER, follow_up=False))
    some = slice(None, None, CLICKS_AN_ORDER)
    times = _times(range(len(clicks.times))[some], START + DISORDER + ORDER_DELAY)
    return Columns(clicks.users[some], clicks.products[some], clicks.cents[some], times)


def _times(positions: range, start: int) -> list[int]:
    delays = Random(start).choices(range(DISORDER), k=len(positions))
    return [start + n * MINUTE // CLICKS_A_MINUTE - delay for n, delay in zip(positions, delays, strict=True)]


def _products(clicks: Clicks) -> list[str]:
    names = [f"product-{number}" for number in range(1000)]
    products, heat = Random("products").choices(names, k=clicks.records), Random("heat")
    return [names[0] if heat.random() < clicks.hot_share else name for name in products]


def _users(clicks: Clicks) -> list[str]:
    names = [user_name(number) for number in range(clicks.users)]
    random = Random("users")
    match clicks.spread:
        case "uniform":
            return random.choices(names, k=clicks.records)
        case "in-turn":
            return [names[number % len(names)] for number in range(clicks.records)]
        case "skewed":
            ranked = random.sample(names, len(names))  # so that the busy keys are not neighbours on disk
            weights = list(accumulate(1 / rank for rank in range(1, len(names) + 1)))
            return (names + random.choices(ranked, cum_weights=weights, k=clicks.records))[: clicks.records]
