"""The queries that keep running statistics for each day, in all and for three ranks of price."""

from typing import Any, Final

from msgspec.structs import asdict, astuple

from benchmarks.clicks import MINUTE
from benchmarks.nexmark.queries.dates import DAY, day_and_minute, day_text
from benchmarks.nexmark.queries.site import BareBid, Offer, Row, Site
from thalweg.dsl import Aggregator, agg

_LOW: Final = 10_000
_HIGH: Final = 1_000_000
"""The prices at which the second and third ranks start."""


class BidOnChannel(BareBid, frozen=True):
    channel: str


class Bids(Row, frozen=True):
    total_bids: int
    rank1_bids: int
    rank2_bids: int
    rank3_bids: int


class Bidding(Bids, frozen=True):
    total_bidders: int
    rank1_bidders: int
    rank2_bidders: int
    rank3_bidders: int
    total_auctions: int
    rank1_auctions: int
    rank2_auctions: int
    rank3_auctions: int


class DayReport(Bidding, frozen=True):
    day: str


class LatestBidding(Bidding, frozen=True):
    latest: int


class ChannelReport(DayReport, frozen=True):
    minute: str
    channel: str


class Prices(Bids, frozen=True):
    min_price: int
    max_price: int
    sum_price: int


class AuctionReport(Prices, frozen=True):
    avg_price: int
    auction: int
    day: str


def q15(site: Site) -> None:
    """The numbers of bids, bidders and auctions."""
    by_day = site.bids(BareBid).group_by(lambda bid: bid.date_time // DAY, key=int, name="by-day")
    days = by_day.compute(agg.fields(Bidding, **_bidding()), name="days")
    site.publish(days, lambda day, bidding: DayReport(day=day_text(day), **asdict(bidding)), int, DayReport)


def q16(site: Site) -> None:
    """The same for each channel, with the minute of its latest bid."""

    def report(key: tuple[str, int], so_far: LatestBidding) -> ChannelReport:
        day, minute = day_and_minute(so_far.latest // MINUTE)
        fields: tuple[Any, ...] = (*astuple(so_far)[:-1], day, minute, key[0])
        return ChannelReport(*fields)

    bids = site.bids(BidOnChannel)
    by_channel = bids.group_by(lambda bid: (bid.channel, bid.date_time // DAY), key=tuple[str, int], name="by-channel")
    latest: Aggregator[BareBid, int] = agg.max(lambda bid: bid.date_time)
    channels = by_channel.compute(agg.fields(LatestBidding, latest=latest, **_bidding()), name="channels")
    site.publish(channels, report, tuple[str, int], ChannelReport)


def q17(site: Site) -> None:
    """The number of each auction's bids, and their prices."""

    def report(key: tuple[int, int], prices: Prices) -> AuctionReport:
        average = prices.sum_price // prices.total_bids
        fields: tuple[Any, ...] = (*astuple(prices), average, key[0], day_text(key[1]))
        return AuctionReport(*fields)

    summary: Aggregator[Offer, Prices] = agg.fields(
        Prices,
        min_price=agg.min(lambda bid: bid.price),
        max_price=agg.max(lambda bid: bid.price),
        sum_price=agg.sum(lambda bid: bid.price),
        **_bids(),
    )
    bids = site.bids(Offer)
    by_auction = bids.group_by(lambda bid: (bid.auction, bid.date_time // DAY), key=tuple[int, int], name="by-auction")
    site.publish(by_auction.compute(summary, name="auctions"), report, tuple[int, int], AuctionReport)


def _bids() -> dict[str, Aggregator[BareBid | Offer, int]]:
    return {
        "total_bids": agg.count(),
        "rank1_bids": agg.count(lambda bid: bid.price < _LOW),
        "rank2_bids": agg.count(lambda bid: _LOW <= bid.price < _HIGH),
        "rank3_bids": agg.count(lambda bid: bid.price >= _HIGH),
    }


def _bidding() -> dict[str, Aggregator[BareBid, int]]:
    return {
        "total_bidders": agg.distinct(lambda bid: bid.bidder),
        "rank1_bidders": agg.distinct(lambda bid: bid.bidder if bid.price < _LOW else None),
        "rank2_bidders": agg.distinct(lambda bid: bid.bidder if _LOW <= bid.price < _HIGH else None),
        "rank3_bidders": agg.distinct(lambda bid: bid.bidder if bid.price >= _HIGH else None),
        "total_auctions": agg.distinct(lambda bid: bid.auction),
        "rank1_auctions": agg.distinct(lambda bid: bid.auction if bid.price < _LOW else None),
        "rank2_auctions": agg.distinct(lambda bid: bid.auction if _LOW <= bid.price < _HIGH else None),
        "rank3_auctions": agg.distinct(lambda bid: bid.auction if bid.price >= _HIGH else None),
        **_bids(),
    }


QUERIES: Final = (q15, q16, q17)
