"""Nexmark's input: people, auctions and bids, drawn from a fixed seed by the rules of the published generator.

Every setting is that generator's default. A shorter input is a prefix of a longer one.
"""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from random import Random
from string import ascii_lowercase
from typing import Final, TypeVar

from msgspec import Struct

from benchmarks.clicks import CLOSERS, CLOSING, MINUTE, SECOND, START

T = TypeVar("T")

PERSON, AUCTION, BID = range(3)
"""The values of `event_type`."""

CYCLE: Final = 50
"""Each run of this many events is one person, then the auctions, and then bids."""
AUCTIONS_A_CYCLE: Final = 3
EVENTS_A_SECOND: Final = 10_000
OUT_OF_ORDER: Final = 4 * SECOND
"""How far the published watermark trails. The events themselves are in order."""

FIRST_ID: Final = 1000
CATEGORIES: Final = range(10, 15)
ACTIVE_PEOPLE: Final = 1000
OPEN_AUCTIONS: Final = 100
LEAD: Final = 10
"""An event may name a person or an auction that is up to this many ahead of the newest."""
HOT_EVERY: Final = 100
"""The hot seller, bidder and auction change after this many new ones."""

HOT_CHANNELS: Final = ("Google", "Facebook", "Baidu", "Apple")
COLD_CHANNELS: Final = 10_000
STATES: Final = ("AZ", "CA", "ID", "OR", "WA", "WY")
CITIES: Final = (
    *("Phoenix", "Los Angeles", "San Francisco", "Boise", "Portland"),
    *("Bend", "Redmond", "Seattle", "Kent", "Cheyenne"),
)
FIRST_NAMES: Final = ("Peter", "Paul", "Luke", "John", "Saul", "Vicky", "Kate", "Julie", "Sarah", "Deiter", "Walter")
LAST_NAMES: Final = ("Shultz", "Abrams", "Spencer", "White", "Bartels", "Walton", "Smith", "Jones", "Noris")


class Person(Struct, frozen=True, gc=False, rename="camel"):
    id: int
    name: str
    email_address: str
    credit_card: str
    city: str
    state: str
    date_time: int
    extra: str


class Auction(Struct, frozen=True, gc=False, rename="camel"):
    id: int
    item_name: str
    description: str
    initial_bid: int
    reserve: int
    date_time: int
    expires: int
    seller: int
    category: int
    extra: str


class Bid(Struct, frozen=True, gc=False, rename="camel"):
    auction: int
    bidder: int
    price: int
    channel: str
    url: str
    date_time: int
    extra: str


class Event(Struct, frozen=True, gc=False):
    """Holds one of the three."""

    event_type: int
    person: Person | None = None
    auction: Auction | None = None
    bid: Bid | None = None

    @property
    def date_time(self) -> int:
        held = self.bid or self.auction or self.person
        assert held is not None
        return held.date_time


@dataclass(frozen=True)
class Events:
    """Describes one input topic. Event n is on partition n modulo `partitions`, and has no key."""

    records: int
    partitions: int = 4

    @property
    def name(self) -> str:
        """Changes with the description and with this file, so that a broker's copy is never stale."""
        digest = hashlib.sha256(repr(self).encode() + Path(__file__).read_bytes()).hexdigest()
        return f"nexmark-{self.records}-{digest[:10]}"


@lru_cache(maxsize=2)
def generate(events: Events) -> list[Event]:
    """In the order of their times, without the closing events."""
    draw = _Draw(Random("nexmark"))
    return [draw.event(number) for number in range(events.records)]


def closing_events(events: Events, partition: int) -> Iterator[Event]:
    """Far-later events, which close every window. They are people who sell nothing, so they give no result."""
    at = time_of(events.records) + 60 * MINUTE
    for number in range(CLOSERS):
        yield Event(PERSON, person=Person(-1 - partition * CLOSERS - number, CLOSING, "", "", "", "", at, ""))


def time_of(number: int) -> int:
    return START + number * SECOND // EVENTS_A_SECOND


class _Draw:
    """Draws each event in turn. People and auctions are numbered from 0 here, and their ids from `FIRST_ID`."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self._letters = "".join(random.choices(ascii_lowercase, k=2**20))
        self._hot_channels = [(name, self._url()) for name in HOT_CHANNELS]
        self._cold_channels = [self._cold_channel(number) for number in range(COLD_CHANNELS)]

    def event(self, number: int) -> Event:
        cycle, place = divmod(number, CYCLE)
        if place == 0:
            return Event(PERSON, person=self._person(cycle, time_of(number)))
        newest_auction = cycle * AUCTIONS_A_CYCLE + min(place, AUCTIONS_A_CYCLE) - 1
        if place <= AUCTIONS_A_CYCLE:
            return Event(AUCTION, auction=self._auction(number, newest_auction, newest_person=cycle))
        return Event(BID, bid=self._bid(time_of(number), newest_auction, newest_person=cycle))

    def _person(self, person: int, at: int) -> Person:
        texts = (
            f"{self._one_of(FIRST_NAMES)} {self._one_of(LAST_NAMES)}",
            f"{self._words(7)}@{self._words(5)}.com",
            " ".join(f"{self._below(10_000):04}" for _ in range(4)),
            self._one_of(CITIES),
            self._one_of(STATES),
        )
        return Person(FIRST_ID + person, *texts, at, self._padding(200 - 8 - sum(map(len, texts))))

    def _auction(self, number: int, auction: int, newest_person: int) -> Auction:
        at, initial_bid = time_of(number), self._price()
        name, description = self._words(20), self._words(100)
        # On average it lasts until `OPEN_AUCTIONS` more have opened.
        mean_length = time_of(number + OPEN_AUCTIONS * CYCLE // AUCTIONS_A_CYCLE) - at
        seller = _hot(newest_person) if self._below(4) else self._active_person(newest_person)
        return Auction(
            id=FIRST_ID + auction,
            item_name=name,
            description=description,
            initial_bid=initial_bid,
            reserve=initial_bid + self._price(),
            date_time=at,
            expires=at + 1 + self._below(2 * mean_length),
            seller=FIRST_ID + seller,
            category=self._one_of(CATEGORIES),
            extra=self._padding(500 - 48 - len(name) - len(description)),
        )

    def _bid(self, at: int, newest_auction: int, newest_person: int) -> Bid:
        auction = _hot(newest_auction) if self._below(2) else self._recent(newest_auction, OPEN_AUCTIONS + 1)
        bidder = _hot(newest_person) + 1 if self._below(4) else self._active_person(newest_person)
        channel, url = self._one_of(self._hot_channels if self._below(2) else self._cold_channels)
        # The published generator adds the first id to a bidder twice. No query joins a bid to a person.
        return Bid(FIRST_ID + auction, 2 * FIRST_ID + bidder, self._price(), channel, url, at, self._padding(100 - 32))

    def _active_person(self, newest: int) -> int:
        return self._recent(newest, ACTIVE_PEOPLE)

    def _recent(self, newest: int, how_many: int) -> int:
        """One of the latest so many, or of the next few to come."""
        oldest = max(newest + 1 - how_many, 0)
        return oldest + self._below(newest + 1 + LEAD - oldest)

    def _price(self) -> int:
        """In cents, from a dollar to a million, and as likely in one power of ten as in another."""
        return round(100 * math.pow(10, 6 * self._random.random()))

    def _cold_channel(self, number: int) -> tuple[str, str]:
        """Nine in ten have an id in their URL: the size of the signed integer that has their 32 bits reversed."""
        reversed_bits = int(f"{number:032b}"[::-1], 2)
        parameter = f"&channel_id={min(reversed_bits, 2**32 - reversed_bits)}" if self._below(10) else ""
        return f"channel-{number}", self._url() + parameter

    def _url(self) -> str:
        folders = "/".join(self._words(5, gap="_") for _ in range(3))
        return f"https://www.nexmark.com/{folders}/item.htm?query=1"

    def _words(self, limit: int, gap: str = " ") -> str:
        """At least 3 characters and fewer than `limit`, of which one in 13 is a gap, and then trimmed."""
        return "".join(self._random.choices(12 * ascii_lowercase + 26 * gap, k=3 + self._below(limit - 3))).strip()

    def _padding(self, mean: int) -> str:
        """Letters that bring an event to its kind's mean size, give or take a fifth of their number."""
        spread = round(mean / 5)
        length = mean - spread + self._below(2 * spread)
        start = self._below(len(self._letters) - length)
        return self._letters[start : start + length]

    def _one_of(self, choices: Sequence[T]) -> T:
        return choices[self._below(len(choices))]

    def _below(self, limit: int) -> int:
        return int(self._random.random() * limit)  # several times as fast as `randrange`


def _hot(newest: int) -> int:
    return newest - newest % HOT_EVERY
