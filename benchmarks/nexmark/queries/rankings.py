"""The queries that keep each key's first few bids in some order.

`agg.max_by` and `agg.bottom` would say the same in a line. But they encode every bid and its rank, which costs more.
"""

from bisect import insort
from typing import Final

from msgspec import field

from benchmarks.nexmark.events import Bid
from benchmarks.nexmark.queries.site import BriefBid, Site


class LastBid(Bid, frozen=True):
    """With its defaults, it is earlier than any bid."""

    auction: int = 0
    bidder: int = 0
    price: int = 0
    channel: str = ""
    url: str = ""
    date_time: int = -1
    extra: str = ""


class RankedBid(Bid, frozen=True):
    rank_number: int = field(name="rank_number")  # not in camel case, as the fields of a bid are


def best_first(bid: Bid | BriefBid) -> tuple[int, int, str]:
    return -bid.price, bid.date_time, bid.extra


def q18(site: Site) -> None:
    """Each bidder's last bid for each auction."""

    def later(held: LastBid, bid: LastBid) -> LastBid:
        return held if (held.date_time, held.price, held.extra) > (bid.date_time, bid.price, bid.extra) else bid

    by_pair = site.bids(LastBid).group_by(lambda bid: (bid.bidder, bid.auction), key=tuple[int, int], name="by-pair")
    last = by_pair.aggregate(LastBid, later, name="last")
    last.to_stream().to(site.results(tuple[int, int], LastBid).with_tombstones())


def q19(site: Site) -> None:
    """Each auction's ten highest bids."""

    def keep_ten(best: list[Bid], bid: Bid) -> list[Bid]:
        if len(best) < 10 or bid.price >= best[-1].price:
            insort(best, bid, key=best_first)
            del best[10:]
        return best

    def ranked(bids: list[Bid] | None) -> list[RankedBid]:
        return [
            RankedBid(bid.auction, bid.bidder, bid.price, bid.channel, bid.url, bid.date_time, bid.extra, rank)
            for rank, bid in enumerate(bids or (), start=1)
        ]

    by_auction = site.bids(Bid).group_by(lambda bid: bid.auction, key=int, name="by-auction")
    best = by_auction.aggregate(list[Bid], keep_ten, name="best")
    rows = best.to_stream().flat_map(ranked).with_key(lambda bid: (bid.auction, bid.rank_number))
    rows.to(site.results(tuple[int, int], RankedBid))


QUERIES: Final = (q18, q19)
