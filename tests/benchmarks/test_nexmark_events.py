"""The generated events follow Nexmark's published rules. The numbers here are the rules', not the generator's."""

import math
import re
from collections import Counter
from statistics import fmean

import msgspec
import pytest
from pytest import approx

from benchmarks.nexmark.events import Events, closing_events, generate

INPUT = Events(100_000)


@pytest.fixture(scope="module")
def events():
    return msgspec.to_builtins(generate(INPUT))


def of_kind(events, kind):
    """Each event of that kind, with the id of the newest person and of the newest auction at that point."""
    newest, found = {}, []
    for event in events:
        newest |= {name: event[name]["id"] for name in ("person", "auction") if event[name]}
        if event[kind]:
            found.append((event[kind], newest["person"], newest.get("auction")))
    return found


@pytest.fixture(scope="module")
def people(events):
    return [event["person"] for event in events if event["person"]]


@pytest.fixture(scope="module")
def auctions(events):
    return of_kind(events, "auction")


@pytest.fixture(scope="module")
def bids(events):
    return of_kind(events, "bid")


def test_a_shorter_input_is_a_prefix_of_a_longer_one(events):
    assert msgspec.to_builtins(generate(Events(1234))) == events[:1234]


def test_every_fifty_events_are_a_person_three_auctions_and_46_bids(events):
    assert [event["event_type"] for event in events] == ([0] + [1] * 3 + [2] * 46) * 2000
    held = {(event["event_type"], *(name for name in ("person", "auction", "bid") if event[name])) for event in events}
    assert held == {(0, "person"), (1, "auction"), (2, "bid")}


def test_the_fields_have_the_published_names(events):
    assert list(events[0]) == ["event_type", "person", "auction", "bid"]
    assert " ".join(events[0]["person"]) == "id name emailAddress creditCard city state dateTime extra"
    assert " ".join(events[4]["bid"]) == "auction bidder price channel url dateTime extra"
    assert " ".join(events[1]["auction"]) == (
        "id itemName description initialBid reserve dateTime expires seller category extra"
    )


def test_ten_thousand_events_come_each_second_in_order():
    times = [event.date_time for event in generate(INPUT)]
    assert [at - times[0] for at in times] == [number // 10 for number in range(100_000)]


def test_ids_count_up_from_a_thousand(people, auctions):
    assert [person["id"] for person in people] == list(range(1000, 3000))
    assert [auction["id"] for auction, *_ in auctions] == list(range(1000, 7000))


def share_and_reach(choices):
    """From each choice, the hot id and the newest: the share that is hot, and how far the rest are from the newest."""
    others = [chosen - newest for chosen, hot, newest in choices if chosen != hot]
    return 1 - len(others) / len(choices), min(others), max(others)


def test_three_auctions_in_four_have_the_hot_seller(auctions):
    share, oldest, ahead = share_and_reach([(a["seller"], person // 100 * 100, person) for a, person, _ in auctions])
    assert (share, ahead) == (approx(0.75, abs=0.02), 10)
    assert -999 <= oldest < -980


def test_three_bids_in_four_have_the_hot_bidder_whose_id_is_a_thousand_higher(bids):
    choices = [(bid["bidder"] - 1000, person // 100 * 100 + 1, person) for bid, person, _ in bids]
    assert share_and_reach(choices) == (approx(0.75, abs=0.01), -999, 10)


def test_half_of_the_bids_are_for_the_hot_auction(bids):
    choices = [(bid["auction"], auction // 100 * 100, auction) for bid, _, auction in bids]
    assert share_and_reach(choices) == (approx(0.505, abs=0.01), -100, 10)


def test_prices_are_spread_evenly_over_six_powers_of_ten(bids, auctions):
    powers = Counter(int(math.log10(bid["price"])) for bid, *_ in bids)
    assert powers == dict.fromkeys(range(2, 8), approx(len(bids) / 6, rel=0.03))
    assert all(100 <= auction["initialBid"] <= auction["reserve"] - 100 for auction, *_ in auctions)


def test_an_auction_lasts_on_average_until_a_hundred_more_have_opened(auctions):
    lengths = [auction["expires"] - auction["dateTime"] for auction, *_ in auctions]
    hundred = auctions[100][0]["dateTime"] - auctions[0][0]["dateTime"]
    assert (min(lengths), fmean(lengths), max(lengths)) == (1, approx(hundred, rel=0.03), approx(2 * hundred, abs=3))


def test_there_are_five_categories_and_six_states(people, auctions):
    assert {auction["category"] for auction, *_ in auctions} == {10, 11, 12, 13, 14}
    assert {person["state"] for person in people} == {"AZ", "CA", "ID", "OR", "WA", "WY"}


def test_half_of_the_bids_come_through_four_channels_and_most_others_have_an_id(bids):
    channels = Counter(bid["channel"] for bid, *_ in bids)
    hot = dict(channels.most_common(4))
    assert hot == dict.fromkeys(["Google", "Facebook", "Baidu", "Apple"], approx(len(bids) / 8, rel=0.03))
    urls = {(bid["channel"], bid["url"]) for bid, *_ in bids}
    assert 9800 < len(urls) == len(channels) <= 10_004
    pattern = re.compile(r"https://www\.nexmark\.com(?:/[a-z_]{3,4}){3}/item\.htm\?query=1(?:&channel_id=(\d+))?")
    ids = {channel: pattern.fullmatch(url)[1] for channel, url in urls}
    assert fmean(found is not None for found in ids.values()) == approx(0.9, abs=0.01)
    assert [ids[f"channel-{number}"] for number in (2, 3, 4)] == [str(2**30), str(2**30), str(2**29)]


def test_padding_brings_each_kind_to_its_mean_size(people, auctions, bids):
    """A number counts as 8 bytes, and a bid's channel and URL do not count."""
    person_texts = "name", "emailAddress", "creditCard", "city", "state", "extra"
    sizes = (
        fmean(8 + sum(len(person[name]) for name in person_texts) for person in people),
        fmean(48 + len(auction["itemName"] + auction["description"] + auction["extra"]) for auction, *_ in auctions),
        fmean(32 + len(bid["extra"]) for bid, *_ in bids),
    )
    assert sizes == approx((200, 500, 100), rel=0.01)
    assert {len(bid["extra"]) for bid, *_ in bids} == set(range(54, 82))


def test_the_closing_events_are_late_enough_and_sell_nothing(auctions):
    closers = [event.person for partition in range(4) for event in closing_events(INPUT, partition)]
    longest_wait = 10_000 + 4000  # a window or a session's gap, and the watermark's delay
    assert min(person.date_time for person in closers) > generate(INPUT)[-1].date_time + longest_wait
    assert {person.id for person in closers}.isdisjoint(auction["seller"] for auction, *_ in auctions)
