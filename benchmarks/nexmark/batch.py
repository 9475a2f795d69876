"""Each query as a batch computation over all the events. It shares no code with any engine.

A row's items are in the order of its query's fields in `answers.QUERIES`.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from datetime import UTC, datetime
from decimal import Decimal
from typing import Final, TypeAlias, TypeVar
from urllib.parse import parse_qs, urlsplit

from msgspec.structs import astuple

from benchmarks.clicks import SECOND
from benchmarks.nexmark.events import Auction, Bid, Event

K = TypeVar("K", bound=Hashable)
Row: TypeAlias = tuple[object, ...]
Rows: TypeAlias = Iterable[Row]

SIDE_INPUT: Final = {key: str(key) for key in range(10_000)}
"""The table that q13 joins."""

_WINDOW: Final = 10 * SECOND


class Tables:
    """The events, by kind."""

    def __init__(self, events: Iterable[Event]) -> None:
        held = list(events)
        self.people = {event.person.id: event.person for event in held if event.person}
        self.auctions = {event.auction.id: event.auction for event in held if event.auction}
        self.bids = [event.bid for event in held if event.bid]

    def bids_by(self, key: Callable[[Bid], K]) -> dict[K, list[Bid]]:
        groups = defaultdict(list)
        for bid in self.bids:
            groups[key(bid)].append(bid)
        return groups

    def winning_bids(self) -> Iterator[tuple[Auction, Bid]]:
        bids = self.bids_by(lambda bid: bid.auction)
        for auction in self.auctions.values():
            if valid := [
                bid for bid in bids.get(auction.id, ()) if auction.date_time <= bid.date_time <= auction.expires
            ]:
                yield auction, _best_first(valid)[0]


def q0(tables: Tables) -> Rows:
    return map(_brief, tables.bids)


def q1(tables: Tables) -> Rows:
    return ((bid.auction, bid.bidder, _euros(bid), bid.date_time, bid.extra) for bid in tables.bids)


def q2(tables: Tables) -> Rows:
    return ((bid.auction, bid.price) for bid in tables.bids if bid.auction % 123 == 0)


def q3(tables: Tables) -> Rows:
    for auction in tables.auctions.values():
        seller = tables.people.get(auction.seller)
        if seller and auction.category == 10 and seller.state in ("OR", "ID", "CA"):
            yield seller.name, seller.city, seller.state, auction.id


def q4(tables: Tables) -> Rows:
    prices = defaultdict(list)
    for auction, bid in tables.winning_bids():
        prices[auction.category].append(bid.price)
    return ((category, _average(finals)) for category, finals in prices.items())


def q5(tables: Tables) -> Rows:
    step = 2 * SECOND
    windows: dict[int, Counter[int]] = defaultdict(Counter)
    for last_start, bids in tables.bids_by(lambda bid: _floor(bid.date_time, step)).items():
        for start in range(last_start, last_start - _WINDOW, -step):
            windows[start].update(bid.auction for bid in bids)
    for counts in windows.values():
        most = max(counts.values())
        yield from ((auction, count) for auction, count in counts.items() if count == most)


def q6(tables: Tables) -> Rows:
    sales = defaultdict(list)
    for auction, bid in tables.winning_bids():
        sales[auction.seller].append((bid.date_time, auction.id, bid.price))
    return ((seller, _average([price for *_, price in sorted(sold)[-10:]])) for seller, sold in sales.items())


def q7(tables: Tables) -> Rows:
    for bids in tables.bids_by(lambda bid: _floor(bid.date_time)).values():
        highest = max(bid.price for bid in bids)
        yield from (_brief(bid) for bid in bids if bid.price == highest)


def q8(tables: Tables) -> Rows:
    selling = {(auction.seller, _floor(auction.date_time)) for auction in tables.auctions.values()}
    joined = ((person, _floor(person.date_time)) for person in tables.people.values())
    return ((person.id, person.name, start) for person, start in joined if (person.id, start) in selling)


def q9(tables: Tables) -> Rows:
    return (astuple(auction) + _brief(bid) for auction, bid in tables.winning_bids())


def q10(tables: Tables) -> Rows:
    return ((*_brief(bid), _day(bid), _minute(bid)) for bid in tables.bids)


def q11(tables: Tables) -> Rows:
    for bidder, bids in tables.bids_by(lambda bid: bid.bidder).items():
        sessions: list[list[int]] = []
        for at in sorted(bid.date_time for bid in bids):
            if not sessions or at - sessions[-1][-1] > _WINDOW:
                sessions.append([])
            sessions[-1].append(at)
        yield from ((bidder, len(times), times[0], times[-1] + _WINDOW) for times in sessions)


def q12(tables: Tables) -> Rows:
    counts = Counter((bid.bidder, _floor(bid.date_time)) for bid in tables.bids)
    return ((bidder, count, start, start + _WINDOW) for (bidder, start), count in counts.items())


def q13(tables: Tables) -> Rows:
    return (
        (bid.auction, bid.bidder, bid.price, bid.date_time, SIDE_INPUT[bid.auction % 10_000]) for bid in tables.bids
    )


def q14(tables: Tables) -> Rows:
    times_of_day = 7 * ["nightTime"] + ["otherTime"] + 11 * ["dayTime"] + ["otherTime"] + 4 * ["nightTime"]
    for bid in tables.bids:
        if 1_000_000 < (price := _euros(bid)) < 50_000_000:
            time_of_day = times_of_day[_moment(bid).hour]
            yield bid.auction, bid.bidder, price, time_of_day, bid.date_time, bid.extra, bid.extra.count("c")


def q15(tables: Tables) -> Rows:
    return ((day, *_bidding(bids)) for day, bids in tables.bids_by(_day).items())


def q16(tables: Tables) -> Rows:
    groups = tables.bids_by(lambda bid: (bid.channel, _day(bid)))
    return ((*key, max(map(_minute, bids)), *_bidding(bids)) for key, bids in groups.items())


def q17(tables: Tables) -> Rows:
    for key, bids in tables.bids_by(lambda bid: (bid.auction, _day(bid))).items():
        prices = [bid.price for bid in bids]
        yield *key, *map(len, _all_and_ranks(bids)), min(prices), max(prices), _average(prices), sum(prices)


def q18(tables: Tables) -> Rows:
    groups = tables.bids_by(lambda bid: (bid.bidder, bid.auction)).values()
    return (astuple(max(bids, key=lambda bid: (bid.date_time, bid.price, bid.extra))) for bids in groups)


def q19(tables: Tables) -> Rows:
    for bids in tables.bids_by(lambda bid: bid.auction).values():
        yield from ((*astuple(bid), rank) for rank, bid in enumerate(_best_first(bids)[:10], start=1))


def q20(tables: Tables) -> Rows:
    for bid in tables.bids:
        if (auction := tables.auctions.get(bid.auction)) and auction.category == 10:
            yield astuple(bid) + astuple(auction)[1:]


def q21(tables: Tables) -> Rows:
    known = ["apple", "google", "facebook", "baidu"]
    for bid in tables.bids:
        if bid.channel.lower() in known:
            yield *astuple(bid)[:4], str(known.index(bid.channel.lower()))
        elif ids := parse_qs(urlsplit(bid.url).query, keep_blank_values=True).get("channel_id"):
            yield *astuple(bid)[:4], ids[0]


def q22(tables: Tables) -> Rows:
    return ((*astuple(bid)[:4], *urlsplit(bid.url).path.split("/")[1:4]) for bid in tables.bids)


def _brief(bid: Bid) -> Row:
    return bid.auction, bid.bidder, bid.price, bid.date_time, bid.extra


def _best_first(bids: list[Bid]) -> list[Bid]:
    return sorted(bids, key=lambda bid: (-bid.price, bid.date_time, bid.extra))


def _euros(bid: Bid) -> float:
    """The exact amount, as a reader of JSON would round it."""
    return float(Decimal("0.908") * bid.price)


def _average(prices: list[int]) -> int:
    return sum(prices) // len(prices)


def _floor(at: int, size: int = _WINDOW) -> int:
    return at - at % size


def _moment(bid: Bid) -> datetime:
    return datetime.fromtimestamp(bid.date_time // SECOND, UTC)


def _day(bid: Bid) -> str:
    return _moment(bid).date().isoformat()


def _minute(bid: Bid) -> str:
    return _moment(bid).time().isoformat("minutes")


def _all_and_ranks(bids: list[Bid]) -> list[list[Bid]]:
    return [
        bids,
        [bid for bid in bids if bid.price < 10_000],
        [bid for bid in bids if 10_000 <= bid.price < 1_000_000],
        [bid for bid in bids if bid.price >= 1_000_000],
    ]


def _bidding(bids: list[Bid]) -> list[int]:
    groups = _all_and_ranks(bids)
    bidders = [len({bid.bidder for bid in group}) for group in groups]
    auctions = [len({bid.auction for bid in group}) for group in groups]
    return [*map(len, groups), *bidders, *auctions]
