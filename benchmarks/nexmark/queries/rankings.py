"""The queries that keep each key's first few bids in some order."""

from bisect import insort
from collections.abc import Callable
from typing import Final, TypeVar

from msgspec import field

from benchmarks.nexmark.events import Bid
from benchmarks.nexmark.queries.site import BriefBid, Site

V = TypeVar("V")


class RankedBid(Bid, frozen=True):
    rank_number: int = field(name="rank_number")  # not in camel case, as the fields of a bid are


def best_first(bid: Bid | BriefBid) -> tuple[int, int, str]:
    return -bid.price, bid.date_time, bid.extra


def keep_first(n: int, order: Callable[[V], tuple[int | str, ...]]) -> Callable[[list[V], V], list[V]]:
    """Keeps the first `n` values in an order of several fields, where `agg.top` takes only one number."""

    def add(first: list[V], value: V) -> list[V]:
        if len(first) < n or order(value) < order(first[-1]):
            insort(first, value, key=order)
            del first[n:]
        return first

    return add


def q18(site: Site) -> None:
    """Each bidder's last bid for each auction."""

    def keep_last(last: list[Bid], bid: Bid) -> list[Bid]:
        return last if last and recency(last[0]) > recency(bid) else [bid]

    def recency(bid: Bid) -> tuple[int, int, str]:
        return bid.date_time, bid.price, bid.extra

    by_pair = site.bids(Bid).group_by(lambda bid: (bid.bidder, bid.auction), key=tuple[int, int], name="by-pair")
    last = by_pair.aggregate(list[Bid], keep_last, name="last")
    last.to_stream().flat_map(lambda bids: bids or ()).to(site.results(tuple[int, int], Bid))


def q19(site: Site) -> None:
    """Each auction's ten highest bids."""

    def ranked(bids: list[Bid] | None) -> list[RankedBid]:
        return [
            RankedBid(bid.auction, bid.bidder, bid.price, bid.channel, bid.url, bid.date_time, bid.extra, rank)
            for rank, bid in enumerate(bids or (), start=1)
        ]

    by_auction = site.bids(Bid).group_by(lambda bid: bid.auction, key=int, name="by-auction")
    best = by_auction.aggregate(list[Bid], keep_first(10, best_first), name="best")
    rows = best.to_stream().flat_map(ranked).with_key(lambda bid: (bid.auction, bid.rank_number))
    rows.to(site.results(tuple[int, int], RankedBid))


QUERIES: Final = (q18, q19)
