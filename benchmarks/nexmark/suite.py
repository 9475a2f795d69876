"""Which queries are measured, on how many events, and under what labels."""

from typing import Final, NamedTuple

SCENARIO: Final = "nexmark"
PEER: Final = "flink-sql"

LONG: Final = 4000
SHORT: Final = 1500
"""For the queries that are slow enough to warm a JVM on fewer events."""


class Entry(NamedTuple):
    title: str
    thousands: int
    """Of events."""


QUERIES: Final = {
    "q0": Entry("pass through", LONG),
    "q1": Entry("currency conversion", LONG),
    "q2": Entry("selection", LONG),
    "q3": Entry("local item suggestion", LONG),
    "q4": Entry("average price for a category", SHORT),
    "q5": Entry("hot items", LONG),
    "q6": Entry("average price by seller", SHORT),
    "q7": Entry("highest bid", LONG),
    "q8": Entry("new users", LONG),
    "q9": Entry("winning bids", SHORT),
    "q10": Entry("log to files", LONG),
    "q11": Entry("user sessions", SHORT),
    "q12": Entry("bids in fixed windows", LONG),
    "q13": Entry("side input join", LONG),
    "q14": Entry("calculation", LONG),
    "q15": Entry("bidding statistics", LONG),
    "q16": Entry("channel statistics", SHORT),
    "q17": Entry("auction statistics", LONG),
    "q18": Entry("last bid", SHORT),
    "q19": Entry("top ten bids", SHORT),
    "q20": Entry("bids with their auctions", SHORT),
    "q21": Entry("channel ids", LONG),
    "q22": Entry("URL directories", LONG),
}


def label(engine: str, query: str) -> str:
    return f"{engine}, {query}"
