"""The queries that join two kinds of event. As published, they set no limit on how far apart the two may be."""

from collections.abc import Callable
from typing import Final, TypeVar

from msgspec import field
from msgspec.structs import astuple

from benchmarks.nexmark.events import Auction, Bid
from benchmarks.nexmark.queries.rankings import best_first
from benchmarks.nexmark.queries.site import BriefBid, Offer, Row, Site
from thalweg.dsl import Stream, agg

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


class Winner(Row, frozen=True):
    category: int
    price: int


class Sale(Row, frozen=True):
    auction: int
    seller: int
    price: int
    date_time: int


class Match(Row, frozen=True):
    auction: Auction
    bid: BriefBid


class Total(Row, frozen=True):
    cents: int = 0
    sales: int = 0

    def plus(self, winner: Winner) -> "Total":
        return Total(self.cents + winner.price, self.sales + 1)

    def minus(self, winner: Winner) -> "Total":
        return Total(self.cents - winner.price, self.sales - 1)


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

    def if_open(lot: Lot, bid: Offer) -> Winner | None:
        return Winner(lot.category, bid.price) if lot.date_time <= bid.date_time <= lot.expires else None

    offers = _join(*site.auctions_and_bids(Lot, Offer), if_open).of_type(Winner)
    winners = offers.compute(agg.max_by(lambda offer: offer.price), name="winners")
    by_category = winners.group_by(lambda winner: winner.category, key=int, name="by-category")
    totals = by_category.aggregate(Total, Total.plus, Total.minus, name="totals")
    site.publish(totals, lambda category, it: CategoryAverage(category, it.cents // it.sales), int, CategoryAverage)


def q6(site: Site) -> None:
    """The average winning price of each seller's last ten auctions."""

    def if_open(lot: Lot, bid: Offer) -> Sale | None:
        is_open = lot.date_time <= bid.date_time <= lot.expires
        return Sale(lot.id, lot.seller, bid.price, bid.date_time) if is_open else None

    def average(sales: list[Sale]) -> SellerAverage:
        return SellerAverage(sales[0].seller, sum(sale.price for sale in sales) // len(sales))

    offers = _join(*site.auctions_and_bids(Lot, Offer), if_open).of_type(Sale)
    winners = offers.compute(agg.max_by(lambda sale: (sale.price, -sale.date_time)), name="winners")
    by_seller = winners.group_by(lambda sale: sale.seller, key=int, name="by-seller")
    latest = by_seller.compute(agg.top(10, by=lambda sale: (sale.date_time, sale.auction)), name="latest")
    latest.map(average).to(site.results(int, SellerAverage))


def q9(site: Site) -> None:
    """Each auction with its winning bid."""

    def if_open(auction: Auction, bid: BriefBid) -> Match | None:
        return Match(auction, bid) if auction.date_time <= bid.date_time <= auction.expires else None

    def keep_best(best: list[Match], match: Match) -> list[Match]:
        """`min_by` would encode every match, with the whole of its auction."""
        if best and (best[0].bid.price > match.bid.price or best_first(best[0].bid) <= best_first(match.bid)):
            return best
        return [match]

    def winning_bid(best: list[Match] | None) -> list[WinningBid]:
        return [WinningBid(*astuple(match.auction), *astuple(match.bid)) for match in best or ()]

    matches = _join(*site.auctions_and_bids(Auction, BriefBid), if_open).of_type(Match)
    best = matches.aggregate(list[Match], keep_best, name="best")
    best.to_stream().flat_map(winning_bid).to(site.results(int, WinningBid))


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


QUERIES: Final = (q3, q4, q6, q9, q20)
