"""What each example must make of its sample input. The values were worked out from the samples, not recorded."""

from importlib.resources import files
from typing import NamedTuple

SAMPLES = files("thalweg.examples") / "samples"
NINE = 1_709_283_600_000  # 2024-03-01T09:00:00Z
MINUTE = 60_000


class Example(NamedTuple):
    inputs: list[tuple[str, str, str | None]]
    """Topic, sample file and key field."""
    outputs: dict[str, list[tuple[object, object]]]


def window(start, end, value):
    return {"start": NINE + start * MINUTE, "end": NINE + end * MINUTE, "value": value}


def minute(number, **values):
    return [(key, window(number, number + 1, value)) for key, value in values.items()]


def scores(**clicks):
    return [{"product": product, "clicks": count} for product, count in clicks.items()]


def prices(starts, low, high):
    return [("ACME", window(start, start + 10, {"low": low, "high": high})) for start in starts]


def verdict(card, payment, risk, rule=None):
    return card, {"payment": payment, "risk": risk, "broken_rule": rule}


EXAMPLES = {
    "shop": Example(
        [("clicks", "clicks.csv", "user")],
        {"click-counts": minute(0, tea=3, coffee=1) + minute(1, tea=1, coffee=2)},
    ),
    "lowercase": Example(
        [("lines", "lines.txt", None)],
        {"lowercase-lines": [(None, "the river runs deepest here"), (None, "écluse no. 7"), (None, "already quiet")]},
    ),
    "words": Example(
        [("messages", "messages.jsonl", "user")],
        {"word-counts": minute(0, tea=3, more=1, please=1) + minute(1, no=1, more=1)},
    ),
    "top_products": Example(
        [("product-clicks", "product-clicks.csv", "user")],
        {
            "product-counts": minute(0, tea=4, coffee=3, cocoa=2, mate=1) + minute(1, mate=2, tea=1),
            "top-three": minute(0, all=scores(tea=4, coffee=3, cocoa=2)) + minute(1, all=scores(mate=2, tea=1)),
        },
    ),
    "stock_range": Example(
        [("trades", "trades.csv", "symbol")],
        {
            "price-ranges": prices([-9], "101.50", "101.50")
            + prices([-8], "99.25", "101.50")
            + prices(range(-7, 2), "99.25", "104.75")
            + prices([2], "104.75", "104.75")
        },
    ),
    "sessions": Example(
        [("page-views", "page-views.csv", "user")],
        {
            "visits": [
                ("u1", window(0, 35, 3)),
                ("u1", window(120, 120, 1)),
                ("u2", window(5, 5, 1)),
                ("u2", window(60, 60, 1)),
            ]
        },
    ),
    "game_score": Example(
        [("plays", "plays.csv", "team")],
        {
            "team-scores": minute(0, red=30, blue=7) + minute(1, red=5, blue=2) + minute(9, red=1),
            "late-plays": [("red", {"player": "p4", "points": 50, "at": "2024-03-01T09:00:50Z"})],
        },
    ),
    "fire_alarm": Example(
        [("readings", "readings.csv", "room")],
        {"alarms": [("kitchen", {"celsius": 64.0, "smoke_at": "2024-03-01T09:18:00Z"})]},
    ),
    "card_fraud": Example(
        [("card-payments", "card-payments.csv", "card")],
        {
            "approved": [
                verdict("ann", "p1", 0.03),
                verdict("ann", "p6", 0.03),
                verdict("bob", "p2", 0.03),
                verdict("cem", "p3", 0.13),
            ],
            "to-review": [verdict("cem", "p4", 0.6), verdict("ann", "p7", 1.0, "came late")],
            "declined": [verdict("bob", "p5", 0.06, "two countries")],
        },
    ),
    "enriched_orders": Example(
        [
            ("customers", "customers.csv", "customer"),
            ("products", "products.csv", "product"),
            ("shop-orders", "shop-orders.jsonl", "order"),
        ],
        {
            "order-details": [
                ("B1", {"cents": 450, "country": "at", "title": "Green tea"}),
                ("B2", {"cents": 900, "country": "dk", "title": "Coffee"}),
                ("B4", {"cents": 2000, "country": "at", "title": None}),
            ],
            # Midnight in Berlin is ten hours before NINE.
            "daily-revenue": [
                ("web", window(-600, 840, {"orders": 2, "cents": 1350})),
                ("kiosk", window(-600, 840, {"orders": 1, "cents": 300})),
                ("web", window(840, 2280, {"orders": 1, "cents": 2000})),
            ],
        },
    ),
    "unpaid_orders": Example(
        [("orders", "orders.json", "order"), ("payments", "payments.csv", "order")],
        {
            "unpaid-orders": [
                ("A2", {"cents": 4800, "at": "2024-03-01T09:10:00Z"}),
                ("A3", {"cents": 990, "at": "2024-03-01T09:20:00Z"}),
            ]
        },
    ),
}


def settled(records):
    """Keys and values in a fixed order. A corrected result replaces its window's; any other repeat stays."""
    kept = []
    for key, value in records:
        if isinstance(value, dict) and value.get("timing") == "corrected":
            value = {name: part for name, part in value.items() if name != "timing"}
            kept = [(other, old) for other, old in kept if (other, old["start"]) != (key, value["start"])]
        kept.append((key, value))
    return sorted(kept, key=repr)
