"""Random schemas, dataclasses and values, against the `avro` package both ways."""

import enum
import json
import random
import struct
from dataclasses import make_dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import reduce
from itertools import count
from operator import or_
from typing import Any, NamedTuple
from uuid import UUID

import pytest

from tests.support.avro_data import logical, oracle_read, oracle_write, record, wire, written
from thalweg.core.avro import Avro, upgrade_problems
from thalweg.testing.registry import MemoryRegistry


class Case(NamedTuple):
    schema: Any
    of: Any
    make: Any
    """Gives a value as ours, and as the `avro` package has it."""


class Cases:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = count()

    def plain(self, schema, of, make, theirs=lambda value: value):
        return Case(schema, of, lambda: (value := make(), theirs(value)))

    def integer(self, bits):
        return self.random.choice(
            [0, -1, 2**bits - 1, -(2**bits), self.random.getrandbits(self.random.randint(1, bits))]
        )

    def text(self):
        return "".join(self.random.choices("ab \0\né漢🙂", k=self.random.randrange(5)))

    def instant(self, unit):
        return datetime(1970, 1, 1, tzinfo=UTC) + self.random.randint(-(10**12), 4 * 10**12) * unit

    def leaves(self):
        """By what a union may hold only one of, in Avro or in Python."""
        rng, plain, name = self.random, self.plain, f"N{next(self.numbers)}"
        scale, size = rng.randrange(4), rng.randint(1, 5)
        symbols = enum.Enum(name, rng.sample("ABCDE", rng.randint(1, 5)))
        millisecond, microsecond = timedelta(milliseconds=1), timedelta(microseconds=1)
        decimal = logical("bytes", "decimal", precision=9, scale=scale)

        def amount():
            return Decimal(rng.randint(-(10**8), 10**9 - 1) // 10 ** rng.randrange(8)).scaleb(-scale)

        return {
            "null": [plain("null", type(None), lambda: None)],
            "boolean": [plain("boolean", bool, lambda: rng.random() < 0.5)],
            "number": [
                plain("int", int, lambda: self.integer(31)),
                plain("long", int, lambda: self.integer(63)),
                plain("float", float, lambda: struct.unpack("f", struct.pack("f", rng.uniform(-1e9, 1e9)))[0]),
                plain("double", float, lambda: rng.choice([rng.uniform(-1, 1), 1e300, float("inf")])),
                plain(logical("long", "timestamp-millis"), datetime, lambda: self.instant(millisecond)),
                plain(logical("long", "timestamp-micros"), datetime, lambda: self.instant(microsecond)),
                plain(logical("int", "date"), date, lambda: self.instant(millisecond).date()),
                plain(logical("int", "time-millis"), time, lambda: self.instant(millisecond).time()),
                plain(logical("long", "time-micros"), time, lambda: self.instant(microsecond).time()),
            ],
            "text": [
                plain("string", str, self.text),
                plain(logical("string", "uuid"), UUID, lambda: UUID(int=rng.getrandbits(128), version=4), str),
                plain(
                    {"type": "enum", "name": name, "symbols": list(symbols.__members__)},
                    symbols,
                    lambda: rng.choice(list(symbols)),
                    lambda member: member.name,
                ),
            ],
            "binary": [
                plain("bytes", bytes, lambda: rng.randbytes(rng.randrange(5))),
                plain({"type": "fixed", "name": f"F{name}", "size": size}, bytes, lambda: rng.randbytes(size)),
                plain(decimal, Decimal, amount),
                plain({**decimal, "type": "fixed", "name": f"D{name}", "size": 5}, Decimal, amount),
            ],
        }

    def any(self, depth):
        kinds = ["leaf"] + (["record", "array", "map", "union", "union", "leaf"] if depth else [])
        return getattr(self, self.random.choice(kinds))(depth - 1)

    def leaf(self, depth):
        return self.random.choice([case for group in self.leaves().values() for case in group])

    def array(self, depth):
        item = self.any(depth)

        def make():
            pairs = [item.make() for _ in range(self.random.randrange(4))]
            return [ours for ours, _ in pairs], [theirs for _, theirs in pairs]

        return Case({"type": "array", "items": item.schema}, list[item.of], make)

    def map(self, depth):
        item = self.any(depth)

        def make():
            pairs = {self.text(): item.make() for _ in range(self.random.randrange(4))}
            return tuple({key: pair[side] for key, pair in pairs.items()} for side in (0, 1))

        return Case({"type": "map", "values": item.schema}, dict[str, item.of], make)

    def union(self, depth):
        # The `avro` package crashes on a union that has a UUID beside anything that is not text.
        options = [
            self.random.choice([case for case in group if case.of is not UUID]) for group in self.leaves().values()
        ]
        options += [self.record(depth), self.record(depth), self.array(depth)]
        branches = self.random.sample(options, self.random.randint(2, 4))
        of = reduce(or_, [branch.of for branch in branches])
        return Case([branch.schema for branch in branches], of, lambda: self.random.choice(branches).make())

    def record(self, depth):
        return self.record_of(f"R{next(self.numbers)}", self.fields(depth))

    def fields(self, depth):
        return {f"f{next(self.numbers)}": self.any(depth) for _ in range(self.random.randint(1, 4))}

    def record_of(self, name, fields):
        cls = make_dataclass(name, [(field, case.of) for field, case in fields.items()], repr=False)

        def make():
            pairs = {field: case.make() for field, case in fields.items()}
            return cls(*(ours for ours, _ in pairs.values())), {field: pair[1] for field, pair in pairs.items()}

        return Case(record(name, **{field: case.schema for field, case in fields.items()}), cls, make)


SEEDS = [*range(15), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(15, 150))]


@pytest.mark.parametrize("seed", SEEDS)
def test_both_ways(seed):
    case, registry = Cases(seed).record(2), MemoryRegistry()
    codec = Avro(case.of, json.dumps(case.schema))
    serde = wire(codec, registry)
    for _ in range(5):
        ours, theirs = case.make()
        assert serde.decode(written(registry, case.schema, theirs)) == ours
        assert oracle_read(case.schema, serde.encode(ours)[5:]) == theirs
        assert codec.decode(codec.encode(ours)) == ours


@pytest.mark.parametrize("seed", SEEDS)
def test_fields_dropped_moved_and_added(seed):
    cases, registry = Cases(seed), MemoryRegistry()
    fields = cases.fields(1) | cases.fields(1)
    kept = dict(cases.random.sample(list(fields.items()), len(fields) - 1))
    added = Case(({"type": "array", "items": "long"}, [seed]), list[int], None)
    old, new = cases.record_of("Top", fields), cases.record_of("Top", {"added": added, **kept})
    before, after = (Avro(case.of, json.dumps(case.schema)) for case in (old, new))
    assert upgrade_problems(before.describe(), after.describe()) == []
    serde = wire(after, registry)
    for _ in range(3):
        ours, theirs = old.make()
        value = serde.decode(written(registry, old.schema, theirs))
        expected = oracle_read(old.schema, oracle_write(old.schema, theirs), new.schema)
        assert oracle_read(new.schema, serde.encode(value)[5:]) == expected
        assert after.decode(before.encode(ours)) == value
