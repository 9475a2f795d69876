"""The queries that keep each key's first few bids in some order."""

from typing import Final

from msgspec import field

from benchmarks.nexmark.events import Bid
from benchmarks.nexmark.queries.site import BriefBid, Site
from thalweg.dsl import agg


class RankedBid(Bid, frozen=True):
    rank_number: int = field(name="rank_number")  # not in camel case, as the fields of a bid are


def best_first(bid: Bid | BriefBid) -> tuple[int, int, str]:
    return -bid.price, bid.date_time, bid.extra


def q18(site: Site) -> None:
    """Each bidder's last bid for each auction."""
    by_pair = site.bids(Bid).group_by(lambda bid: (bid.bidder, bid.auction), key=tuple[int, int], name="by-pair")
    last = by_pair.compute(agg.max_by(lambda bid: (bid.date_time, bid.price, bid.extra)), name="last")
    last.to(site.results(tuple[int, int], Bid))


def q19(site: Site) -> None:
    """Each auction's ten highest bids."""

    def ranked(bids: list[Bid] | None) -> list[RankedBid]:
        return [
            RankedBid(bid.auction, bid.bidder, bid.price, bid.channel, bid.url, bid.date_time, bid.extra, rank)
            for rank, bid in enumerate(bids or (), start=1)
        ]

    by_auction = site.bids(Bid).group_by(lambda bid: bid.auction, key=int, name="by-auction")
    best = by_auction.compute(agg.bottom(10, by=best_first), name="best")
    rows = best.to_stream().flat_map(ranked).with_key(lambda bid: (bid.auction, bid.rank_number))
    rows.to(site.results(tuple[int, int], RankedBid))


QUERIES: Final = (q18, q19)
