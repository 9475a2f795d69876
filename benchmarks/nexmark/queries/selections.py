"""The queries that take each bid by itself."""

from typing import Final

from msgspec import field

from benchmarks.clicks import MINUTE
from benchmarks.nexmark.queries.files import MinuteFiles
from benchmarks.nexmark.queries.site import BareBid, BriefBid, Row, Site
from thalweg.dsl import Topic

_CHANNEL_IDS: Final = {"apple": "0", "google": "1", "facebook": "2", "baidu": "3"}


class InEuros(Row, frozen=True):
    auction: int
    bidder: int
    price: float
    date_time: int
    extra: str


class Price(Row, frozen=True):
    auction: int
    price: int


class SideRow(Row, frozen=True):
    key: int
    value: str


class Enriched(BareBid, frozen=True):
    value: str


class Classified(InEuros, frozen=True):
    time_of_day: str = field(name="bidTimeType")
    c_counts: int


class ChannelBid(Row, frozen=True):
    auction: int
    bidder: int
    price: int
    channel: str


class LinkedBid(ChannelBid, frozen=True):
    url: str


class WithChannelId(ChannelBid, frozen=True):
    channel_id: str


class WithFolders(ChannelBid, frozen=True):
    dir1: str
    dir2: str
    dir3: str


def q0(site: Site) -> None:
    """Every bid."""
    site.bids(BriefBid).to(site.results(bytes, BriefBid))


def q1(site: Site) -> None:
    """Every bid, in euros."""
    bids = site.bids(BriefBid)
    converted = bids.map(lambda bid: InEuros(bid.auction, bid.bidder, _euros(bid), bid.date_time, bid.extra))
    converted.to(site.results(bytes, InEuros))


def q2(site: Site) -> None:
    """The bids for every 123rd auction."""
    site.bids(Price).filter(lambda bid: bid.auction % 123 == 0).to(site.results(bytes, Price))


def q10(site: Site) -> None:
    """Every bid, in files."""
    site.bids(BriefBid).deliver(MinuteFiles(site.files), name="files")


def q13(site: Site) -> None:
    """Every bid, with its row of a small table."""

    def enrich(bid: BareBid, row: SideRow | None) -> Enriched | None:
        return Enriched(bid.auction, bid.bidder, bid.price, bid.date_time, row.value) if row else None

    side_input = site.app.global_table(Topic(site.side_input, key=int, value=SideRow), name="side-input")
    enriched = site.bids(BareBid).lookup(side_input, lambda bid: bid.auction % 10_000, enrich)
    enriched.of_type(Enriched).to(site.results(bytes, Enriched))


def q14(site: Site) -> None:
    """The bids in a range of prices, with their time of day."""

    def classify(bid: BriefBid) -> Classified:
        hour = bid.date_time // (60 * MINUTE) % 24
        time_of_day = "dayTime" if 8 <= hour <= 18 else "nightTime" if hour <= 6 or hour >= 20 else "otherTime"
        letters = bid.extra.count("c")
        return Classified(bid.auction, bid.bidder, _euros(bid), bid.date_time, bid.extra, time_of_day, letters)

    chosen = site.bids(BriefBid).filter(lambda bid: 1_000_000 < _euros(bid) < 50_000_000)
    chosen.map(classify).to(site.results(bytes, Classified))


def q21(site: Site) -> None:
    """The bids whose channel has an id, with that id."""

    def identify(bid: LinkedBid) -> WithChannelId | None:
        channel_id = _CHANNEL_IDS.get(bid.channel.lower())
        if channel_id is None:
            _, found, rest = bid.url.partition("&channel_id=")
            if not found:
                return None
            channel_id = rest.partition("&")[0]
        return WithChannelId(bid.auction, bid.bidder, bid.price, bid.channel, channel_id)

    site.bids(LinkedBid).map(identify).of_type(WithChannelId).to(site.results(bytes, WithChannelId))


def q22(site: Site) -> None:
    """Every bid, with the folders of its URL."""

    def split(bid: LinkedBid) -> WithFolders:
        parts = bid.url.split("/")
        return WithFolders(bid.auction, bid.bidder, bid.price, bid.channel, parts[3], parts[4], parts[5])

    site.bids(LinkedBid).map(split).to(site.results(bytes, WithFolders))


def _euros(bid: BriefBid) -> float:
    return bid.price * 908 / 1000  # Rounded once, so it is written as the exact amount, which `0.908 * price` is not.


QUERIES: Final = (q0, q1, q2, q10, q13, q14, q21, q22)
