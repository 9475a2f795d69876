"""Each of Nexmark's queries gives its batch answer, and the judge can tell when it does not."""

import json
from collections import Counter
from operator import itemgetter

import pytest
from msgspec.structs import replace

from benchmarks.clicks import MINUTE, SECOND, START
from benchmarks.nexmark.answers import QUERIES, SIDE_INPUT, filed
from benchmarks.nexmark.events import (
    AUCTION,
    BID,
    PERSON,
    Auction,
    Bid,
    Event,
    Events,
    Person,
    closing_events,
    generate,
)
from benchmarks.nexmark.queries import build
from benchmarks.nexmark.queries.files import MinuteFiles
from benchmarks.nexmark.queries.site import BriefBid
from thalweg.dsl import Delivery, RowType, Topic
from thalweg.testing import Driver

EVENTS = Topic("events", key=bytes, value=Event)
SIDE = Topic("side", key=int, value=dict)
RESULTS = Topic("results", key=bytes, value=bytes).with_tombstones()


def stretched(at):
    """A quarter of a second becomes 100 s around midnight, and so fills several windows, minutes and days."""
    return START - 30 * SECOND + 400 * (at - START)


def harder(event):
    """Prices keep only their first digit, so that many tie."""
    at = stretched(event.date_time)
    if bid := event.bid:
        return replace(event, bid=replace(bid, date_time=at, price=int(float(f"{bid.price:.0e}"))))
    if auction := event.auction:
        return replace(event, auction=replace(auction, date_time=at, expires=stretched(auction.expires)))
    return replace(event, person=replace(event.person, date_time=at))


SAMPLE = [harder(event) for n, event in enumerate(generate(Events(2500))) if not event.bid or n % 3 == 0]


def run(job, events, folder):
    """Sends each half as a backlog, with a crash between them. Only the closing events close the last windows."""
    app = build(job, "nexmark", "events", "side", "results", str(folder))
    with Driver(app, partitions=4, real_destinations=True) as driver:
        if job == "q13":
            for key in sorted({event.bid.auction % len(SIDE_INPUT) for event in events if event.bid}):
                driver.send(SIDE, key, {"key": key, "value": SIDE_INPUT[key]})
        for half in events[: len(events) // 2], events[len(events) // 2 :]:
            with driver.batch():
                for n, event in enumerate(half):
                    driver.send(EVENTS, None, event, timestamp=event.date_time, partition=n % 4)
            driver.restart()
        for partition in range(4):
            closer = next(closing_events(Events(0), partition))
            driver.send(EVENTS, None, closer, timestamp=closer.date_time, partition=partition)
        return list(filed(folder)) if job == "q10" else driver.read(RESULTS)


def written(query, rows):
    objects = [dict(zip(query.fields, row, strict=True)) for row in rows]
    return [(repr([row[field] for field in query.key]).encode(), json.dumps(row).encode()) for row in objects]


def test_every_published_query_is_there():
    assert list(QUERIES) == [f"q{n}" for n in range(23)]


@pytest.mark.parametrize("job", QUERIES)
def test_a_query_gives_its_batch_answer(job, tmp_path):
    expected = QUERIES[job].expected(SAMPLE)
    assert expected
    assert str(QUERIES[job].judge(expected, run(job, SAMPLE, tmp_path))) == "exact"


@pytest.mark.parametrize("job", QUERIES)
def test_the_judge_rejects_a_missing_repeated_or_altered_result(job):
    query = QUERIES[job]
    expected = query.expected(SAMPLE[:800])
    (key, value), *others = written(query, expected.elements())

    def verdict(*first):
        return query.judge(expected, [*first, *others]).kind

    assert verdict((key, value)) == "exact"
    assert verdict() == "lossy"
    assert verdict((key, value), (b"another key", value)) == "wrong"
    row = json.loads(value)
    for field, was in row.items():
        altered = row | {field: was + ("x" if isinstance(was, str) else 0.001)}
        assert verdict((key, json.dumps(altered).encode())) == "wrong", field
    for malformed in b"{", b"[]", b"{}", json.dumps(row | {"spare": 1}).encode():
        assert verdict((key, malformed)) == "wrong", malformed


@pytest.mark.parametrize(
    ("job", "values", "verdict"),
    [
        ("q4", [(10, 1), (10, 2)], "exact"),
        ("q4", [(10, 2), (10, 2)], "exact"),
        ("q4", [(10, 1), None, (10, 2)], "exact"),
        ("q4", [(10, 2), (10, 1)], "wrong"),
        ("q4", [(10, 2), None], "lossy"),
        ("q2", [(10, 2), (10, 2)], "wrong"),
        ("q2", [(10, 2), None], "wrong"),
    ],
)
def test_the_last_result_stands_only_in_a_query_that_updates(job, values, verdict):
    messages = [(b"10", row and written(QUERIES[job], [row])[0][1]) for row in values]
    assert QUERIES[job].judge(Counter([(10, 2)]), messages).kind == verdict


def person(id_, at, state="OR"):
    return Event(PERSON, person=Person(id_, "Ann", "", "", "Bend", state, at, ""))


def auction(id_, at, expires=MINUTE, seller=1, category=10):
    return Event(AUCTION, auction=Auction(id_, "", "", 0, 0, at, expires, seller, category, ""))


def bid(at, price=1, auction=1, bidder=1, extra="", channel="", url=""):
    return Event(BID, bid=Bid(auction, bidder, price, channel, url, at, extra))


HOUR = 60 * MINUTE
TIES = [bid(1, 5, extra="b"), bid(1, 5, extra="a"), bid(2, 5, extra="a"), bid(2, 4, extra="z"), bid(2, 5, extra="c")]
RANKS = [bid(1, 9_999), bid(2, 10_000, bidder=2), bid(3, 999_999, bidder=2), bid(MINUTE, 1_000_000)]

BY_HAND = {
    "q1": ([bid(0, 3), bid(0, 1_234_567)], "price", [2.724, 1_120_986.836]),
    "q3": (
        [auction(1, 0), auction(2, 0, category=11), auction(3, 0, seller=2), person(1, 9), person(2, 9, "WA")],
        "id",
        [1],
    ),
    "q4": (
        [bid(4, 99), auction(1, 5, 7), auction(2, 5, 7), bid(5, 10), bid(7, 13, auction=2), bid(8, 99)],
        "id final",
        [(10, 11)],
    ),
    "q5": ([bid(10_000), bid(10_000, auction=2), bid(12_000)], "auction num", [(1, 1), (2, 1), *4 * [(1, 2)], (1, 1)]),
    "q6": ([*(auction(n, 0) for n in range(11)), *(bid(1, 10 * n, auction=n) for n in range(11))], "avg_price", [55]),
    "q7": ([bid(0, 5), bid(1, 4), bid(9_999, 5), bid(10_000, 5), bid(10_001, 6)], "dateTime", [0, 9_999, 10_001]),
    "q8": (
        [auction(1, 0), person(1, 1), auction(2, 2), person(2, 9_999), auction(3, 10_000, seller=2)],
        "id stime",
        [(1, 0)],
    ),
    "q9": ([auction(1, 0), *TIES], "bid_dateTime bid_extra", [(1, "a")]),
    "q10": ([bid(24 * HOUR - 1), bid(24 * HOUR)], "dt hm", [("1970-01-01", "23:59"), ("1970-01-02", "00:00")]),
    "q11": ([bid(0), bid(10_000), bid(20_001)], "bid_count starttime endtime", [(2, 0, 20_000), (1, 20_001, 30_001)]),
    "q13": ([bid(0, auction=20_007)], "value", ["7"]),
    "q14": (
        [
            bid(0, 1_101_321),
            bid(0, 55_066_080),
            *(bid(n * HOUR, 1_101_322, extra="cac") for n in (6, 7, 8, 18, 19, 20)),
        ],
        "bidTimeType c_counts",
        2 * [("nightTime", 2), ("otherTime", 2), ("dayTime", 2)],
    ),
    "q16": (
        RANKS,
        "minute rank1_bids rank2_bids rank2_bidders total_bidders total_auctions",
        [("00:01", 1, 2, 1, 2, 1)],
    ),
    "q17": (RANKS, "rank3_bids min_price max_price avg_price sum_price", [(1, 9_999, 1_000_000, 504_999, 2_019_998)]),
    "q18": (TIES, "dateTime price extra", [(2, 5, "c")]),
    "q19": (TIES, "rank_number dateTime extra", [(1, 1, "a"), (2, 1, "b"), (3, 2, "a"), (4, 2, "c"), (5, 2, "z")]),
    "q21": (
        [bid(0, channel="Baidu"), bid(0, url="?q&channel_id=7&r"), bid(0, url="?q&my_channel_id=8")],
        "channel_id",
        ["3", "7"],
    ),
    "q22": ([bid(0, url="https://host/a/b/c/item.htm")], "dir1 dir2 dir3", [("a", "b", "c")]),
}


@pytest.mark.parametrize("job", BY_HAND)
def test_ties_and_bounds_follow_the_stated_rules(job, tmp_path):
    query, (events, fields, rows) = QUERIES[job], BY_HAND[job]
    expected = query.expected(events)
    assert Counter(map(itemgetter(*map(query.fields.index, fields.split())), expected.elements())) == Counter(rows)
    assert str(query.judge(expected, run(job, events, tmp_path))) == "exact"


DELIVERY = Delivery(
    "lane", 0, 7, [(None, BriefBid(1, 1, 1, at, "")) for at in (0, MINUTE)], RowType(bytes, BriefBid, False)
)


def minutes_filed(folder):
    return [json.loads(value)["hm"] for _, value in filed(folder)]


@pytest.mark.parametrize(("failing", "position"), [("os.link", 0), ("pathlib.Path.rename", 7)])
def test_a_delivery_that_is_cut_short_is_filed_once(failing, position, tmp_path, monkeypatch):
    def crash(*_):
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(failing, crash)
        MinuteFiles(tmp_path).write(DELIVERY)
    assert minutes_filed(tmp_path) == []
    files = MinuteFiles(tmp_path)
    assert files.position("lane") == position
    files.write(DELIVERY)
    files.write(DELIVERY)
    assert (files.position("lane"), minutes_filed(tmp_path)) == (7, ["00:00", "00:01"])


def test_a_zombie_that_loses_the_race_files_nothing(tmp_path, monkeypatch):
    MinuteFiles(tmp_path).write(DELIVERY)
    zombie = MinuteFiles(tmp_path)
    stale = [0]
    monkeypatch.setattr(zombie, "position", lambda lane: stale.pop() if stale else MinuteFiles.position(zombie, lane))
    zombie.write(DELIVERY)
    assert (zombie.position("lane"), minutes_filed(tmp_path)) == (7, ["00:00", "00:01"])
