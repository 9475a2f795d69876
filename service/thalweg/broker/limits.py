"""What Kafka can store, applied alike by both forms of the broker."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from operator import methodcaller
from typing import Final, Literal, Self

from thalweg.broker.errors import RejectedError
from thalweg.broker.interface import GroupOffset, Partition
from thalweg.core.batch import Batch
from thalweg.core.headers import Headers, has_lists, pairs_of

MAX_METADATA: Final = 4095
USUAL_BATCH: Final = 2**19
"""The bytes in a producer's batch, unless a topic takes less. It is well under a topic's default limit."""
_UNLIMITED: Final = 2**63 - 1
_BATCH_HEADER: Final = 61
_LONGEST_VARINT: Final = 5
_MOST_AROUND_A_RECORD: Final = _BATCH_HEADER + 3 + 4 * _LONGEST_VARINT


@dataclass(frozen=True)
class TopicLimits:
    """What a topic's settings let a producer write."""

    largest: int = _UNLIMITED
    """The bytes in a batch, and so in a record that is alone in one."""
    needs_key: bool = False
    before: int = _UNLIMITED
    """With `after`, the milliseconds by which a timestamp may differ from the broker's clock."""
    after: int = _UNLIMITED
    keeps_timestamps: bool = True
    """False if the broker puts the time of arrival in their place."""

    @classmethod
    def of(cls, config: Mapping[str, str]) -> Self:
        def limit(key: str, default: int = _UNLIMITED) -> int:
            return int(text) if (text := config.get(key, "")).isdecimal() and int(text) < _UNLIMITED else default

        largest = min(limit("max.message.bytes"), limit("segment.bytes"))
        compacted = "compact" in config.get("cleanup.policy", "")
        if config.get("message.timestamp.type") == "LogAppendTime":
            return cls(largest, compacted, keeps_timestamps=False)
        either = limit("message.timestamp.difference.max.ms")  # Before Kafka 3.6 there was only this one.
        before, after = (limit(f"message.timestamp.{side}.max.ms", either) for side in ("before", "after"))
        return cls(largest, compacted, before, after)

    def time_fault(self, timestamp: int, now: int) -> Literal["before", "after"] | None:
        return "before" if timestamp < now - self.before else "after" if timestamp > now + self.after else None


def record_size(key: bytes | None, value: bytes | None, headers: Headers | None) -> int:
    """Returns the exact size of a batch that holds only this record, uncompressed."""
    in_headers = [part for name, data in pairs_of(headers) for part in (name.encode(), data)]
    lengths = [len(part or b"") for part in (key, value, *in_headers)]
    # The attributes, the timestamp's delta and the offset's delta take a byte each.
    body = 3 + sum(lengths) + sum(map(_varint_size, lengths)) + _varint_size(len(in_headers) // 2)
    return _BATCH_HEADER + _varint_size(body) + body


def sizes_over(
    limit: int, keys: Sequence[bytes | None], values: Sequence[bytes | None], headers: Sequence[Headers | None] | None
) -> dict[int, int]:
    """Returns the `record_size` of each row that is over `limit`. If none comes near, no Python code runs for a row."""
    room = limit - _MOST_AROUND_A_RECORD - _most_in_headers(headers)
    if _longest(keys) + _longest(values) <= room:
        return {}
    rows = enumerate(zip(keys, values, headers or repeat(None), strict=False))
    sizes = {row: record_size(*parts) for row, parts in rows if len(parts[0] or b"") + len(parts[1] or b"") > room}
    return {row: size for row, size in sizes.items() if size > limit}


def rows_over(limit: int, batch: Batch) -> dict[int, int]:
    """Does what `sizes_over` does. Usually all the rows together are under the limit, and none has to be looked at."""
    if not batch.headers and batch.encoded_size() <= limit - _MOST_AROUND_A_RECORD:
        return {}
    return sizes_over(limit, batch.keys, batch.values, batch.headers)


def _most_in_headers(column: Sequence[Headers | None] | None) -> int:
    """Returns a size that no row's headers exceed."""
    if not (present := list(filter(None, column or ()))):
        return 0
    if has_lists(present):
        lists = [list(pairs_of(headers)) for headers in present]
        count, data = max(map(len, lists)), _longest([value for pairs in lists for _, value in pairs])
    else:
        count = max(map(len, present))
        data = max(map(len, chain.from_iterable(map(methodcaller("values"), present))))
    name = 4 * max(map(len, chain.from_iterable(present)))
    return count * (name + data + 2 * _LONGEST_VARINT)


def _longest(column: Sequence[bytes | None]) -> int:
    return max(map(len, filter(None, column)), default=0)


def _varint_size(number: int) -> int:
    return number.bit_length() // 7 + 1


def storable_timestamps(timestamps: list[int]) -> list[int]:
    """librdkafka reads 0 as "now". So -1, which is "none", becomes 0, and the epoch or anything before it becomes 1."""
    if min(timestamps) > 0:
        return timestamps
    return [0 if timestamp == -1 else max(timestamp, 1) for timestamp in timestamps]


def check_metadata(offsets: Mapping[Partition, GroupOffset]) -> None:
    for _, metadata in offsets.values():
        if len(metadata) > MAX_METADATA or "\0" in metadata:
            raise RejectedError(f"an offset's metadata must be at most {MAX_METADATA} characters, none of them NUL")
