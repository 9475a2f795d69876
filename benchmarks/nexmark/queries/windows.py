"""The queries over windows of event time."""

from collections.abc import Callable
from datetime import timedelta
from typing import Final, TypeVar

from benchmarks.clicks import SECOND
from benchmarks.nexmark.queries.site import BriefBid, Row, Site
from thalweg.dsl import Hopping, Session, Tumbling, Windowed, agg, seconds

V = TypeVar("V")

_SIZE: Final = 10 * SECOND
_TEN_SECONDS: Final = timedelta(milliseconds=_SIZE)


class ForAuction(Row, frozen=True):
    auction: int


class ByBidder(Row, frozen=True):
    bidder: int


class BySeller(Row, frozen=True):
    seller: int


class HotItem(Row, frozen=True):
    auction: int
    num: int


class Counted(HotItem, frozen=True):
    end: int


class Named(Row, frozen=True):
    id: int
    name: str


class NewSeller(Named, frozen=True):
    stime: int


class Activity(Row, frozen=True):
    bidder: int
    bid_count: int
    starttime: int
    endtime: int


def q5(site: Site) -> None:
    """Every 2 s, the auctions that had the most bids in the last 10 s."""
    step = seconds(2)
    by_auction = site.bids(ForAuction).group_by(lambda bid: bid.auction, key=int, name="by-auction")
    counts = by_auction.window(Hopping(_TEN_SECONDS, step)).count(name="counts").records()
    items = counts.map(lambda count: Counted(count.key, count.value.value, count.value.end)).typed(Counted)
    steps = items.group_by(lambda item: item.end, key=int, name="by-window").window(Tumbling(step))
    hottest = steps.aggregate(list[Counted], _keep_highest(lambda item: item.num), name="hottest")
    rows = hottest.flat_map(lambda window: [HotItem(item.auction, item.num) for item in window.value])
    rows.to(site.results(int, HotItem))


def q7(site: Site) -> None:
    """The highest bids of each 10 s."""
    by_window = site.bids(BriefBid).group_by(lambda bid: bid.date_time // _SIZE, key=int, name="by-window")
    windows = by_window.window(Tumbling(_TEN_SECONDS))
    highest = windows.aggregate(list[BriefBid], _keep_highest(lambda bid: bid.price), name="highest")
    highest.flat_map(lambda window: window.value).to(site.results(int, BriefBid))


def q8(site: Site) -> None:
    """The people who opened an auction in the 10 s in which they joined."""

    def new_seller(window: Windowed[Named]) -> NewSeller:
        return NewSeller(window.value.id, window.value.name, window.start)

    people, auctions = site.people_and_auctions(Named, BySeller)
    by_id = people.group_by(lambda person: person.id, key=int, name="by-id")
    joined = by_id.window(Tumbling(_TEN_SECONDS)).compute(agg.first(lambda person: person), name="joined")
    by_seller = auctions.group_by(lambda auction: auction.seller, key=int, name="by-seller")
    opened = by_seller.window(Tumbling(_TEN_SECONDS)).count(name="opened")
    both = joined.typed(Windowed[Named]).same_window(opened).join(lambda person, _: person, name="both")
    both.map(new_seller).to(site.results(int, NewSeller))


def q11(site: Site) -> None:
    """The number of bids in each bidder's sessions. In SQL, a session ends a gap after its last record."""
    _count_bids(site, Session(_TEN_SECONDS), past_end=_SIZE)


def q12(site: Site) -> None:
    """The number of each bidder's bids in each 10 s."""
    _count_bids(site, Tumbling(_TEN_SECONDS), past_end=0)


def _count_bids(site: Site, kind: Session | Tumbling, past_end: int) -> None:
    by_bidder = site.bids(ByBidder).group_by(lambda bid: bid.bidder, key=int, name="by-bidder")
    counts = by_bidder.window(kind).count(name="counts").records()
    rows = counts.map(
        lambda count: Activity(count.key, count.value.value, count.value.start, count.value.end + past_end)
    )
    rows.to(site.results(int, Activity))


def _keep_highest(score: Callable[[V], int]) -> Callable[[list[V], V], list[V]]:
    """Keeps all the values that tie for the highest score, where `top` would keep a fixed number."""

    def add(highest: list[V], value: V) -> list[V]:
        if not highest or (lead := score(value) - score(highest[0])) > 0:
            return [value]
        return [*highest, value] if lead == 0 else highest

    return add


QUERIES: Final = (q5, q7, q8, q11, q12)
