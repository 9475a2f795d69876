"""The auction site as each query sees it: its streams of events, and where results go."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct, defstruct

from benchmarks.nexmark.events import OUT_OF_ORDER
from thalweg.dsl import Stream, Table, Topic, Topology

P = TypeVar("P")
A = TypeVar("A")
B = TypeVar("B")
K = TypeVar("K")
V = TypeVar("V")
R = TypeVar("R")


class Row(Struct, frozen=True, gc=False, rename={"date_time": "dateTime"}.get):
    """The base of the queries' records."""


class Offer(Row, frozen=True):
    auction: int
    price: int
    date_time: int


class BareBid(Row, frozen=True):
    auction: int
    bidder: int
    price: int
    date_time: int


class BriefBid(BareBid, frozen=True):
    extra: str


@dataclass(frozen=True)
class Site:
    """A query reads each kind of event as a class with only the fields that it needs, and the rest are skipped."""

    app: Topology
    source: str
    side_input: str
    output: str
    files: Path

    def bids(self, bid: type[B]) -> Stream[bytes, B]:
        return _held(self._events(bid=bid), "bid", bid)

    def auctions_and_bids(self, auction: type[A], bid: type[B]) -> tuple[Stream[bytes, A], Stream[bytes, B]]:
        events = self._events(auction=auction, bid=bid)
        return _held(events, "auction", auction), _held(events, "bid", bid)

    def people_and_auctions(self, person: type[P], auction: type[A]) -> tuple[Stream[bytes, P], Stream[bytes, A]]:
        events = self._events(person=person, auction=auction).filter(lambda it: it.auction or it.person)
        return _held(events, "person", person), _held(events, "auction", auction)

    def results(self, key: type[K], value: type[V]) -> Topic[K, V]:
        return Topic(self.output, key=key, value=value)

    def publish(self, table: Table[K, V], row: Callable[[K, V], R], key: type[K], value: type[R]) -> None:
        """Writes a table's changes as rows that also hold their keys, which a table's own `map` cannot see."""
        changes = table.to_stream().records()
        rows = changes.map(lambda change: None if change.value is None else row(change.key, change.value))
        rows.to(self.results(key, value).with_tombstones())

    def _events(self, **kinds: type) -> Stream[bytes, Any]:
        """Event time is the Kafka timestamp, which equals the event's `dateTime`."""
        event = defstruct("Event", [(kind, cls | None, None) for kind, cls in kinds.items()], bases=(Row,))
        events = Topic(self.source, key=bytes, value=event)
        return self.app.stream(events, out_of_order=timedelta(milliseconds=OUT_OF_ORDER))


def _held(events: Stream[bytes, Any], kind: str, cls: type[V]) -> Stream[bytes, V]:
    return events.map(attrgetter(kind)).of_type(cls)
