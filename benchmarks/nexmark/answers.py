"""What each query should give, and how an engine's results compare. Every engine writes the same JSON fields."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Final, TypeAlias
from urllib.parse import unquote

import msgspec
from msgspec.structs import astuple

from benchmarks.answers import judge
from benchmarks.nexmark import batch
from benchmarks.nexmark.batch import SIDE_INPUT as SIDE_INPUT
from benchmarks.nexmark.events import Event
from benchmarks.nexmark.folder import finished_files
from benchmarks.results import Verdict

Answer: TypeAlias = Counter[Hashable]
"""How many times each row should come out."""

Message: TypeAlias = tuple[bytes | None, bytes | None]
"""A result's key and value. A tombstone has no value."""


@dataclass(frozen=True)
class Query:
    compute: Callable[[batch.Tables], batch.Rows]
    fields: tuple[str, ...]
    key: tuple[str, ...] = ()
    """The fields by which a result replaces an earlier one. With none, the query only appends."""

    def expected(self, events: Iterable[Event]) -> Answer:
        return Counter(self.compute(batch.Tables(events)))

    def judge(self, expected: Answer, messages: Iterable[Message]) -> Verdict:
        """Updates are compacted by their keys' bytes, as Kafka would, so an engine may spell its keys in any way."""
        if self.key:
            values: list[bytes | None] = [value for value in dict(messages).values() if value is not None]
        else:
            values = [value for _, value in messages]
        found = Counter(map(self._row, values))
        # Comparing millions of rows at once takes a fraction of the time of finding out how they differ.
        is_exact = found.items() == expected.items()
        return Verdict("exact") if is_exact else judge(expected, found.items(), may_update=False)

    @cached_property
    def _decoder(self) -> msgspec.json.Decoder[msgspec.Struct]:
        fields = [(name, int | float | str | None) for name in self.fields]
        return msgspec.json.Decoder(msgspec.defstruct("Result", fields, forbid_unknown_fields=True))

    def _row(self, value: bytes | None) -> Hashable:
        """A value that does not have just the query's fields stays as it is, and so equals no expected row."""
        try:
            return astuple(self._decoder.decode(value or b""))
        except msgspec.DecodeError:
            return value


def filed(folder: Path) -> Iterator[Message]:
    """The lines of q10's finished files, each with the fields that its folders name, as in `dt=2024-01-01`."""
    for path in finished_files(folder):
        named = dict(unquote(part).partition("=")[::2] for part in path.parent.relative_to(folder).parts)
        opening = msgspec.json.encode(named).removesuffix(b"}") + b","
        yield from ((None, opening + line.removeprefix(b"{")) for line in path.read_bytes().splitlines())


def _by_rank(what: str) -> tuple[str, ...]:
    return tuple(f"{rank}_{what}" for rank in ("total", "rank1", "rank2", "rank3"))


_OFFER: Final = ("auction", "bidder", "price")
_BRIEF: Final = (*_OFFER, "dateTime", "extra")
_BID: Final = (*_OFFER, "channel", "url", "dateTime", "extra")
_ITEM: Final = ("itemName", "description", "initialBid", "reserve")
_TERMS: Final = ("expires", "seller", "category")
_JOINED_BID: Final = ("bid_dateTime", "bid_extra")
_ACTIVITY: Final = ("bidder", "bid_count", "starttime", "endtime")
_BIDDING: Final = (*_by_rank("bids"), *_by_rank("bidders"), *_by_rank("auctions"))
_PRICES: Final = ("min_price", "max_price", "avg_price", "sum_price")

QUERIES: Final = {
    "q0": Query(batch.q0, _BRIEF),
    "q1": Query(batch.q1, _BRIEF),
    "q2": Query(batch.q2, ("auction", "price")),
    "q3": Query(batch.q3, ("name", "city", "state", "id")),
    "q4": Query(batch.q4, ("id", "final"), key=("id",)),
    "q5": Query(batch.q5, ("auction", "num")),
    "q6": Query(batch.q6, ("seller", "avg_price"), key=("seller",)),
    "q7": Query(batch.q7, _BRIEF),
    "q8": Query(batch.q8, ("id", "name", "stime")),
    "q9": Query(batch.q9, ("id", *_ITEM, "dateTime", *_TERMS, "extra", *_OFFER, *_JOINED_BID), key=("id",)),
    "q10": Query(batch.q10, (*_BRIEF, "dt", "hm")),
    "q11": Query(batch.q11, _ACTIVITY),
    "q12": Query(batch.q12, _ACTIVITY),
    "q13": Query(batch.q13, (*_OFFER, "dateTime", "value")),
    "q14": Query(batch.q14, (*_OFFER, "bidTimeType", "dateTime", "extra", "c_counts")),
    "q15": Query(batch.q15, ("day", *_BIDDING), key=("day",)),
    "q16": Query(batch.q16, ("channel", "day", "minute", *_BIDDING), key=("channel", "day")),
    "q17": Query(batch.q17, ("auction", "day", *_by_rank("bids"), *_PRICES), key=("auction", "day")),
    "q18": Query(batch.q18, _BID, key=("bidder", "auction")),
    "q19": Query(batch.q19, (*_BID, "rank_number"), key=("auction", "rank_number")),
    "q20": Query(
        batch.q20, (*_OFFER, "channel", "url", *_JOINED_BID, *_ITEM, "auction_dateTime", *_TERMS, "auction_extra")
    ),
    "q21": Query(batch.q21, (*_OFFER, "channel", "channel_id")),
    "q22": Query(batch.q22, (*_OFFER, "channel", "dir1", "dir2", "dir3")),
}
