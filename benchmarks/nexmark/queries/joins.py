"""The queries that join two kinds of event. As published, they set no limit on how far apart the two may be."""

from collections.abc import Callable
from typing import Final, TypeVar

from msgspec import field
from msgspec.structs import astuple

from benchmarks.nexmark.events import Auction, Bid
from benchmarks.nexmark.queries.rankings import best_first, keep_first
from benchmarks.nexmark.queries.site import BriefBid, Offer, Row, Site
from thalweg.dsl import Aggregator, Stream, Table, agg

A = TypeVar("A", bound="Auction | Lot")
B = TypeVar("B", bound=Bid | BriefBid | Offer)
R = TypeVar("R")


class Seller(Row, frozen=True):
    id: int
    name: str
    city: str
    state: str


class LocalItem(Row, frozen=True):
    name: str
    city: str
    state: str
    id: int


class Lot(Row, frozen=True):
    """What q3, q4 and q6 need of an auction."""

    id: int
    date_time: int
    expires: int
    seller: int
    category: int


class Sale(Row, frozen=True):
    lot: Lot
    offer: Offer


class Total(Row, frozen=True):
    cents: int
    sales: int


class CategoryAverage(Row, frozen=True):
    id: int
    final: int


class SellerAverage(Row, frozen=True):
    seller: int
    avg_price: int


class WinningBid(Auction, frozen=True):
    auction: int
    bidder: int
    price: int
    bid_date_time: int = field(name="bid_dateTime")
    bid_extra: str = field(name="bid_extra")


class ExpandedBid(Row, frozen=True):
    auction: int
    bidder: int
    price: int
    channel: str
    url: str
    bid_date_time: int = field(name="bid_dateTime")
    bid_extra: str
    item_name: str = field(name="itemName")
    description: str
    initial_bid: int = field(name="initialBid")
    reserve: int
    auction_date_time: int = field(name="auction_dateTime")
    expires: int
    seller: int
    category: int
    auction_extra: str


def q3(site: Site) -> None:
    """Who is selling in category 10 in Oregon, Idaho or California."""
    people, auctions = site.people_and_auctions(Seller, Lot)
    sellers = people.filter(lambda person: person.state in ("OR", "ID", "CA"))
    lots = auctions.filter(lambda lot: lot.category == 10)
    items = sellers.group_by(lambda seller: seller.id, key=int, name="sellers").join_stream(
        lots.group_by(lambda lot: lot.seller, key=int, name="lots"),
        lambda seller, lot: LocalItem(seller.name, seller.city, seller.state, lot.id),
        name="items",
    )
    items.to(site.results(int, LocalItem))


def q4(site: Site) -> None:
    """The average winning price in each category."""
    total: Aggregator[Sale, Total] = agg.fields(Total, cents=agg.sum(lambda sale: sale.offer.price), sales=agg.count())
    by_category = _winners(site).group_by(lambda sale: sale.lot.category, key=int, name="by-category")
    totals = by_category.compute(total, name="totals")
    site.publish(totals, lambda category, it: CategoryAverage(category, it.cents // it.sales), int, CategoryAverage)


def q6(site: Site) -> None:
    """The average winning price of each seller's last ten auctions."""

    def average(sales: list[Sale]) -> SellerAverage:
        return SellerAverage(sales[0].lot.seller, sum(sale.offer.price for sale in sales) // len(sales))

    by_seller = _winners(site).group_by(lambda sale: sale.lot.seller, key=int, name="by-seller")
    # `top` takes one number, so the auction's id breaks ties from its lower bits.
    latest = by_seller.compute(agg.top(10, by=lambda sale: sale.offer.date_time << 64 | sale.lot.id), name="latest")
    latest.map(average).to(site.results(int, SellerAverage))


def q9(site: Site) -> None:
    """Each auction with its winning bid."""

    def winning_bid(best: list[tuple[Auction, BriefBid]]) -> WinningBid:
        ((auction, bid),) = best
        return WinningBid(*astuple(auction), *astuple(bid))

    auctions, bids = site.auctions_and_bids(Auction, BriefBid)
    pairs = _join(auctions, bids, lambda auction, bid: (auction, bid))
    valid = pairs.filter(lambda pair: pair[0].date_time <= pair[1].date_time <= pair[0].expires)
    best = valid.aggregate(list[tuple[Auction, BriefBid]], keep_first(1, lambda pair: best_first(pair[1])), name="best")
    best.map(winning_bid).to(site.results(int, WinningBid))


def q20(site: Site) -> None:
    """Each bid in category 10, with its auction."""

    def expand(auction: Auction, bid: Bid) -> ExpandedBid:
        return ExpandedBid(*astuple(bid), *astuple(auction)[1:])

    auctions, bids = site.auctions_and_bids(Auction, Bid)
    chosen = auctions.filter(lambda auction: auction.category == 10)
    _join(chosen, bids, expand).to(site.results(int, ExpandedBid))


def _join(auctions: Stream[bytes, A], bids: Stream[bytes, B], pair: Callable[[A, B], R]) -> Stream[int, R]:
    """Pairs each bid with its auction, whichever comes first."""
    by_id = auctions.group_by(lambda auction: auction.id, key=int, name="auctions")
    return by_id.join_stream(bids.group_by(lambda bid: bid.auction, key=int, name="bids"), pair, name="pairs")


def _winners(site: Site) -> Table[int, Sale]:
    """Each auction's highest bid while it was open, and the earliest of several."""
    sales = _join(*site.auctions_and_bids(Lot, Offer), Sale)
    valid = sales.filter(lambda sale: sale.lot.date_time <= sale.offer.date_time <= sale.lot.expires)
    best = valid.aggregate(
        list[Sale], keep_first(1, lambda sale: (-sale.offer.price, sale.offer.date_time)), name="best"
    )
    return best.map(lambda sales: sales[0]).typed(Sale)


QUERIES: Final = (q3, q4, q6, q9, q20)
