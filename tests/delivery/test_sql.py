"""`SqlTable` on real databases, behind the real worker."""

import re
import threading
import traceback
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from typing import Any, NamedTuple, TypedDict
from uuid import UUID

import msgspec
import pydantic
import pytest
from google.protobuf.duration_pb2 import Duration

from tests.support.postgres import PASSWORD
from thalweg.core.errors import RecordError, RefusedError, ThalwegError
from thalweg.dsl import (
    DeadLetter,
    Delivery,
    Json,
    OutageError,
    Protobuf,
    RowsRefusedError,
    RowType,
    Topic,
    Topology,
    TopologyError,
    Tumbling,
    minutes,
)
from thalweg.sql import SqlTable
from thalweg.sql import postgres as postgres_module
from thalweg.testing import Driver


@dataclass(frozen=True)
class Order:
    item: str
    cents: int


class OrderStruct(msgspec.Struct, rename="upper"):
    item: str
    cents: int


class OrderModel(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(alias_generator=str.upper, populate_by_name=True)
    item: str
    cents: int


class OrderTuple(NamedTuple):
    item: str
    cents: int


class OrderDict(TypedDict):
    item: str
    cents: int


ORDERS = Topic("orders", key=str, value=Order)
LETTERS = Topic("letters", key=str, value=bytes)
ORDER_ROWS = RowType(str, Order, is_table=False)


@pytest.fixture(params=["row by row", "staged"])
def either_way(request, monkeypatch):
    """PostgreSQL gets a table's rows through a temporary table, if there are many."""
    if request.param == "staged":
        monkeypatch.setattr("thalweg.sql.rows.STAGED_ROWS", 1)


def driver(destination, topic=ORDERS, *, table=False, **options):
    app = Topology("shop")
    (app.table(topic, name="rows", **options) if table else app.stream(topic, **options)).deliver(
        destination, name="out"
    )
    return Driver(app, real_destinations=True, partitions=1)


def send(running, topic, *rows):
    with running.batch():
        for key, value in rows:
            running.send(topic, key, value)


@pytest.mark.parametrize("cls", [Order, OrderModel, OrderStruct, OrderTuple, OrderDict, dict[str, Any]])
def test_a_stream_appends_a_row_for_each_record(db, cls):
    db("CREATE TABLE sales (customer TEXT, item TEXT, cents INTEGER, note TEXT DEFAULT 'kept')")
    topic, tea = Topic("orders", key=str, value=cls), cls(item="tea", cents=3)
    with driver(SqlTable(db.url, "sales", key="customer"), topic) as running:
        send(running, topic, ("ann", tea), ("ann", tea), (None, cls(item="jam", cents=4)))
        running.restart(lose_disk=True)
        send(running, topic, ("bob", tea))
    assert db("SELECT * FROM sales") == [
        ("ann", "tea", 3, "kept"),
        ("ann", "tea", 3, "kept"),
        (None, "jam", 4, "kept"),
        ("bob", "tea", 3, "kept"),
    ]


@pytest.mark.parametrize("constraint", ["PRIMARY KEY", "UNIQUE", ""])
@pytest.mark.usefixtures("either_way")
def test_a_table_upserts_and_deletes(db, constraint):
    db(f"CREATE TABLE latest (id TEXT {constraint}, item TEXT, cents INTEGER, note TEXT)")
    with driver(SqlTable(db.url, "latest", key="id"), table=True) as running:
        send(running, ORDERS, *((key, Order("tea", 1)) for key in "abc"))
        db("UPDATE latest SET note = 'theirs'")
        send(running, ORDERS, ("a", Order("jam", 2)), ("b", None), ("d", Order("egg", 3)))
    rows = [("a", "jam", 2, "theirs"), ("c", "tea", 1, "theirs"), ("d", "egg", 3, None)]
    assert db("SELECT * FROM latest ORDER BY id") == rows


def test_the_last_change_of_a_key_in_one_delivery_wins(db):
    db("CREATE TABLE counts (id TEXT PRIMARY KEY, n INTEGER)")
    table = SqlTable(db.url, "counts", key="id", value="n")
    rows = [("a", 1), ("a", None), ("b", 1), ("a", 2), ("b", None), ("c", 1), ("c", 3)]
    assert table.position("lane") == 0
    table.write(Delivery("lane", 0, 1, rows, RowType(str, int, is_table=True)))
    assert db("SELECT * FROM counts ORDER BY id") == [("a", 2), ("c", 3)]


def test_many_changes_arrive_whole_though_two_keys_are_one_to_the_database(postgres):
    postgres("CREATE TABLE counts (id INTEGER PRIMARY KEY, value INTEGER)")
    table, row_type = SqlTable(postgres.url, "counts", key="id"), RowType(str, int, is_table=True)
    assert table.position("lane") == 0
    table.write(Delivery("lane", 0, 1, [*((str(n), n) for n in range(1000)), ("007", -1)], row_type))
    table.write(Delivery("lane", 1, 2, [(str(n), None if n % 2 else 0) for n in range(10, 1010)], row_type))
    wanted = {n: n for n in range(10)} | {7: -1} | dict.fromkeys(range(10, 1010, 2), 0)
    assert dict(postgres("SELECT * FROM counts")) == wanted


@dataclass(frozen=True)
class Line:
    order: int
    line: int


@dataclass(frozen=True)
class Id:
    id: int


@pytest.mark.parametrize(
    ("kind", "keys", "columns", "left"),
    [
        (Line, [Line(1, 2), Line(1, 3)], ["line", "order"], (1, 3, "tea")),
        (tuple[int, int], [(1, 2), (1, 3)], ["order", "line"], (1, 3, "tea")),
        (Id, [Id(1), Id(2)], "order", (2, None, "tea")),
        (str, ["1", "2"], "order", (2, None, "tea")),
    ],
)
@pytest.mark.usefixtures("either_way")
def test_a_key_may_have_fields(db, kind, keys, columns, left):
    db('CREATE TABLE lines ("order" INTEGER, line INTEGER, value TEXT)')
    topic = Topic("orders", key=kind, value=str)
    with driver(SqlTable(db.url, "lines", key=columns), topic, table=True) as running:
        send(running, topic, *((key, "tea") for key in keys))
        send(running, topic, (keys[0], None))
    assert db("SELECT * FROM lines") == [left]


def test_a_protobuf_message_gives_its_fields(sqlite):
    sqlite("CREATE TABLE spans (id TEXT, seconds INTEGER, nanos INTEGER)")
    topic = Topic("orders", key=str, value=Protobuf(Duration, registry=False))
    with driver(SqlTable(sqlite.url, "spans", key="id"), topic) as running:
        send(running, topic, ("a", Duration(seconds=3)))
    assert sqlite("SELECT * FROM spans") == [("a", 3, 0)]


def test_a_field_named_as_the_key_stands_in_only_for_a_null_key(db):
    db("CREATE TABLE sales (item TEXT, cents INTEGER)")
    with driver(SqlTable(db.url, "sales", key="item")) as running:
        send(running, ORDERS, ("key", Order("tea", 1)), (None, Order("jam", 2)))
    assert db("SELECT * FROM sales") == [("key", 1), ("jam", 2)]


class Paid(msgspec.Struct, tag=True):
    cents: int


class Failed(msgspec.Struct, tag=True):
    why: str


def test_each_class_of_a_union_clears_the_columns_of_the_others(db):
    db("CREATE TABLE payments (id TEXT PRIMARY KEY, cents INTEGER, why TEXT)")
    topic = Topic("orders", key=str, value=Json(Paid | Failed))
    with driver(SqlTable(db.url, "payments", key="id"), topic, table=True) as running:
        send(running, topic, ("a", Failed("declined")), ("b", Failed("expired")))
        send(running, topic, ("a", Paid(5)))
    assert db("SELECT * FROM payments ORDER BY id") == [("a", 5, None), ("b", None, "expired")]


class Size(Enum):
    LARGE = "large"


@dataclass(frozen=True)
class Everything:
    at: datetime
    plain_at: datetime
    day: date
    price: Decimal
    ref: UUID
    size: Size
    order: OrderModel | None
    text: Order
    tags: list[str]
    data: bytes
    fresh: bool
    whole: float


NOON = datetime(2026, 3, 1, 12, tzinfo=timezone(timedelta(hours=2)))
EVERYTHING = Everything(
    *(NOON, NOON, NOON.date(), Decimal("0.10"), UUID(int=7), Size.LARGE),
    *(OrderModel(item="tea", cents=1), Order("jam", 2), ["a,b", 'c"'], b"\0\\\n", True, 2.0),
)


@pytest.mark.parametrize("table", [False, True])
@pytest.mark.usefixtures("either_way")
def test_values_arrive_as_their_columns_types(postgres, table):
    postgres("CREATE TYPE sizes AS ENUM ('large')")
    postgres("""CREATE TABLE things (id TEXT PRIMARY KEY, at TIMESTAMPTZ, plain_at TIMESTAMP, day DATE, price NUMERIC,
        ref UUID, size sizes, "order" JSONB, text TEXT, tags TEXT[], data BYTEA, fresh BOOLEAN, whole INTEGER)""")
    topic = Topic("orders", key=str, value=Everything)
    with driver(SqlTable(postgres.url, "things", key="id"), topic, table=table) as running:
        send(running, topic, ("a", EVERYTHING), ("b", Everything(**{**vars(EVERYTHING), "order": None})))
    times = NOON.astimezone(UTC), datetime(2026, 3, 1, 10), NOON.date()
    nested = {"item": "tea", "cents": 1}, '{"item":"jam","cents":2}', ["a,b", 'c"']
    row = "a", *times, Decimal("0.10"), UUID(int=7), "large", *nested, b"\0\\\n", True, 2
    assert postgres("SELECT * FROM things WHERE id = 'a'") == [row]
    assert postgres('SELECT id FROM things WHERE "order" IS NULL') == [("b",)]


@pytest.mark.parametrize("table", [False, True])
@pytest.mark.usefixtures("either_way")
def test_a_value_of_another_type_arrives_whole_or_is_refused_however_it_is_written(postgres, table):
    postgres("""CREATE TABLE things (id TEXT PRIMARY KEY, text TEXT, whole BIGINT, exact NUMERIC, flag BOOLEAN,
        data BYTEA, at TIMESTAMP, day DATE, span INTERVAL, tags TEXT[])""")
    destination, row_type = SqlTable(postgres.url, "things", key="id"), RowType(str, dict, is_table=table)
    assert destination.position("lane") == 0

    def write(lane, column, value):
        destination.write(Delivery(lane, 0, 1, [(lane, {column: value})], row_type))

    taken = [
        ("exact", 1234567890123456.5, Decimal("1234567890123456.5")),
        ("text", True, "true"),
        ("text", 2.0, "2.0"),
        ("whole", True, 1),
        ("at", NOON.isoformat(), datetime(2026, 3, 1, 10)),
        ("tags", [True, None], ["true", None]),
    ]
    for lane, (column, value, stored) in enumerate(taken):
        write(str(lane), column, value)
        assert postgres(f"SELECT {column} FROM things WHERE id = '{lane}'") == [(stored,)]
    refused = {"text": b"ann", "flag": "true", "data": r"\x41", "at": 20260301, "day": NOON, "span": 5, "tags": "tea"}
    for column, value in refused.items():
        with pytest.raises(RowsRefusedError, match=f"column '{column}' holds .* of type {type(value).__name__}; map"):
            write("refused", column, value)


@pytest.mark.parametrize("kind", ["TIMESTAMP", "BIGINT"])
def test_a_windows_bounds_fill_timestamps_or_numbers(db, kind):
    db(f'CREATE TABLE counts (id TEXT, start {kind}, "end" {kind}, value INTEGER, timing TEXT)')
    app, noon = Topology("shop"), int(NOON.timestamp()) * 1000
    counts = app.stream(ORDERS).window(Tumbling(minutes(1))).count(name="counts")
    counts.deliver(SqlTable(db.url, "counts", key="id"), name="out")
    with Driver(app, real_destinations=True) as running:
        running.send(ORDERS, "ann", Order("tea", 1), timestamp=noon + 5)
        running.advance_watermark(noon + 60_000)
    [(key, start, end, *rest)] = db("SELECT * FROM counts")
    wanted = ["2026-03-01 10:00:00", "2026-03-01 10:01:00"] if kind == "TIMESTAMP" else [str(noon), str(noon + 60_000)]
    assert [key, str(start)[:19], str(end)[:19], *rest] == ["ann", *wanted, 1, "on-time"]


def test_sqlite_takes_json_in_a_column_that_is_declared_jsonb(sqlite):
    sqlite("CREATE TABLE things (id TEXT, value JSONB)")
    topic = Topic("orders", key=str, value=list[int])
    with driver(SqlTable(sqlite.url, "things", key="id"), topic) as running:
        send(running, topic, ("a", [1, 2]))
    assert sqlite("SELECT * FROM things") == [("a", "[1,2]")]


def test_sqlite_gets_text_for_what_it_has_no_type_for(sqlite):
    sqlite("""CREATE TABLE things (id TEXT, at TEXT, plain_at DATETIME, day DATE, price TEXT, ref UUID, size TEXT,
        "order" JSON, text, tags TEXT, data BLOB, fresh BOOLEAN, whole INTEGER)""")
    topic = Topic("orders", key=str, value=Everything)
    with driver(SqlTable(sqlite.url, "things", key="id"), topic) as running:
        send(running, topic, ("a", EVERYTHING))
    times = "2026-03-01T12:00:00+02:00", "2026-03-01 10:00:00.000000", "2026-03-01"
    nested = '{"item":"tea","cents":1}', '{"item":"jam","cents":2}', '["a,b","c\\""]'
    assert sqlite("SELECT * FROM things") == [
        ("a", *times, "0.10", str(UUID(int=7)), "large", *nested, b"\0\\\n", 1, 2)
    ]


@pytest.mark.parametrize("constraint", ["PRIMARY KEY", "", None])
@pytest.mark.usefixtures("either_way")
def test_names_are_quoted_and_values_are_bound(db, constraint):
    name, key, value = 'Odd "table"; %s :x.y', "the key %(a)s", 'Se"lect ?'
    quoted = ['"' + each.replace('"', '""') + '"' for each in (name, key, value)]
    db(f"CREATE TABLE {quoted[0]} ({quoted[1]} TEXT {constraint or ''}, {quoted[2]} TEXT)")
    text, topic = "'); DROP TABLE x; --\t\\N\n\\.\n%s :y é", Topic("orders", key=str, value=str)
    with driver(SqlTable(db.url, name, key=key, value=value), topic, table=constraint is not None) as running:
        send(running, topic, (text, text))
    assert db(f"SELECT * FROM {quoted[0]}") == [(text, text)]


def test_a_schema_holds_the_positions_too_and_a_view_takes_rows(postgres):
    postgres('CREATE SCHEMA "Shop"; CREATE TABLE "Shop".sales (id TEXT, item TEXT, cents INTEGER)')
    postgres('CREATE VIEW "Shop".seen AS SELECT * FROM "Shop".sales')
    for name in ("sales", "seen"):
        table = SqlTable(postgres.url, name, key="id", schema="Shop")
        assert table.position(name) == 0
        table.write(Delivery(name, 0, 7, [(name, Order("tea", 1))], ORDER_ROWS))
    assert postgres('SELECT id FROM "Shop".sales') == [("sales",), ("seen",)]
    assert postgres('SELECT * FROM "Shop".thalweg_positions') == [("sales", 7), ("seen", 7)]


@pytest.mark.parametrize("table", [False, True])
def test_refused_rows_become_dead_letters_once_and_the_rest_arrive(db, table):
    db("CREATE TABLE sales (id TEXT PRIMARY KEY, item TEXT UNIQUE, cents INTEGER CHECK (cents >= 0))")
    rows = [(f"k{number:02}", Order(f"item {number}", number)) for number in range(40)]
    rows[3], rows[20], rows[39] = ("k03", Order("x", -1)), ("k20", Order("item 1", 1)), ("k39", Order("y", 2**70))
    with driver(SqlTable(db.url, "sales", key="id"), table=table, on_error=DeadLetter("letters")) as running:
        send(running, ORDERS, *rows)
        running.restart()
        letters = running.read_records(LETTERS)
    assert [(letter.key, letter.headers["thalweg.offset"]) for letter in letters] == [
        ("k03", b"3"),
        ("k20", b"20"),
        ("k39", b"39"),
    ]
    assert letters[0].value == b'{"item":"x","cents":-1}'
    assert b"check constraint" in letters[0].headers["thalweg.error"].lower()
    assert db("SELECT cents FROM sales ORDER BY id") == [(n,) for n in range(40) if n not in (3, 20, 39)]


@pytest.mark.parametrize("table", [False, True])
@pytest.mark.usefixtures("either_way")
def test_postgres_refuses_rows_in_many_ways_and_changes_none_silently(postgres, table):
    postgres("""
        CREATE TABLE items (item TEXT PRIMARY KEY); INSERT INTO items VALUES ('tea');
        CREATE TABLE sales (id VARCHAR(4) PRIMARY KEY, item TEXT REFERENCES items INITIALLY DEFERRED, cents INTEGER);
        CREATE FUNCTION no() RETURNS trigger AS $$ BEGIN RAISE 'unlucky'; END $$ LANGUAGE plpgsql;
        CREATE TRIGGER no BEFORE INSERT ON sales FOR EACH ROW WHEN (NEW.cents = 13) EXECUTE FUNCTION no()
    """)
    bad = {"longer": {}, "nul\0": {}, "fk": {"item": "jam"}, "luck": {"cents": 13}, "half": {"cents": 1.5}}
    bad |= {"word": {"cents": "many"}, "new": {"colour": "red"}}
    topic = Topic("orders", key=str, value=dict[str, Any])
    rows = [(key, {"item": "tea", "cents": 1} | fields) for key, fields in {"a": {}, **bad, "z": {}}.items()]
    with driver(
        SqlTable(postgres.url, "sales", key="id"), topic, table=table, on_error=DeadLetter("letters")
    ) as running:
        send(running, topic, *rows)
        assert [key for key, _ in running.read(LETTERS)] == list(bad)
    assert postgres("SELECT id FROM sales ORDER BY id") == [("a",), ("z",)]


def test_by_default_a_refused_row_stops_the_app_and_arrives_once_the_cause_is_gone(db):
    db("CREATE TABLE sales (id TEXT, item TEXT UNIQUE, cents INTEGER)")
    db("INSERT INTO sales VALUES ('old', 'tea', 0)")
    with driver(SqlTable(db.url, "sales", key="id")) as running:
        with pytest.raises(RecordError, match=r"(?i)deliver 'out'.*offset 1: the destination refused it: .*unique"):
            send(running, ORDERS, ("a", Order("jam", 1)), ("b", Order("tea", 2)))
        db("DELETE FROM sales WHERE id = 'old'")
        running.restart()
    assert db("SELECT id FROM sales ORDER BY id") == [("a",), ("b",)]


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        (None, "the table 'sales' in .*: it does not exist. Create it"),
        ("id TEXT, item TEXT", "it has no column 'cents', but only 'id', 'item'"),
        ("item TEXT, cents INTEGER", "it has no column 'id'"),
        ("id TEXT, item TEXT, cents INTEGER, shop TEXT NOT NULL", "its column 'shop' is NOT NULL"),
    ],
)
def test_a_table_that_does_not_fit_is_refused_at_the_start(db, columns, words):
    if columns:
        db(f"CREATE TABLE sales ({columns})")
    with pytest.raises(RefusedError, match=words) as refusal, driver(SqlTable(db.url, "sales", key="id")):
        pass
    assert PASSWORD not in str(refusal.value)


def test_a_table_that_stops_fitting_stops_the_app_and_blames_no_row(postgres):
    postgres("CREATE TABLE sales (id TEXT, item TEXT, cents INTEGER)")
    with driver(SqlTable(postgres.url, "sales", key="id"), on_error=DeadLetter("letters")) as running:
        postgres("ALTER TABLE sales ADD shop TEXT NOT NULL")
        with pytest.raises(ThalwegError, match="its column 'shop' is NOT NULL"):
            send(running, ORDERS, ("a", Order("tea", 1)))
        postgres("ALTER TABLE sales ALTER shop SET DEFAULT 'main'")
        running.restart()
        assert running.read(LETTERS) == []
    assert postgres("SELECT id, shop FROM sales") == [("a", "main")]


def test_columns_that_fill_themselves_need_no_field(db):
    serial = "INTEGER PRIMARY KEY NOT NULL" if "sqlite" in db.url else "INTEGER GENERATED ALWAYS AS IDENTITY"
    db(f"CREATE TABLE sales (n {serial}, id TEXT, item TEXT, cents INTEGER, shop TEXT NOT NULL DEFAULT 'main')")
    with driver(SqlTable(db.url, "sales", key="id")) as running:
        send(running, ORDERS, ("a", Order("tea", 1)))
    assert db("SELECT n, shop FROM sales") == [(1, "main")]


def test_a_part_of_a_tables_key_is_refused(sqlite):
    sqlite("CREATE TABLE lines (line INTEGER, value TEXT)")
    with pytest.raises(RefusedError, match=r"give key=\['order', 'line'\]"):
        SqlTable(sqlite.url, "lines", key="line").check(RowType(Line, str, is_table=True))


def test_of_writers_that_race_at_one_position_only_one_writes(db):
    db("CREATE TABLE sales (id TEXT, item TEXT, cents INTEGER)")
    tables, barrier = [SqlTable(db.url, "sales", key="id") for _ in range(3)], threading.Barrier(3)

    def race(table):
        for start in range(10):
            barrier.wait(60)
            while True:
                try:
                    table.position("lane")
                    table.write(Delivery("lane", start, start + 1, [("a", Order("tea", start))], ORDER_ROWS))
                    break
                except OutageError:
                    continue

    threads = [threading.Thread(target=race, args=[table]) for table in tables]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert db("SELECT cents FROM sales ORDER BY cents") == [(number,) for number in range(10)]


def test_a_writer_frozen_in_the_middle_of_a_statement_is_thrown_out(postgres, monkeypatch):
    postgres("CREATE TABLE sales (id TEXT, item TEXT, cents INTEGER)")
    zombie, owner = (SqlTable(postgres.url, "sales", key="id") for _ in range(2))
    frozen, thawed, failures, copy = threading.Event(), threading.Event(), [], postgres_module.copy
    delivery = Delivery("lane", 0, 1, [("a", Order("tea", 1))], ORDER_ROWS)

    def freezing(rows):
        yield from rows
        frozen.set()
        thawed.wait(120)

    def write_as_zombie():
        with pytest.raises(OutageError) as failure:
            zombie.write(delivery)
        failures.append(failure)

    assert zombie.position("lane") == 0
    with monkeypatch.context() as patch:
        patch.setattr(postgres_module, "copy", lambda *arguments: copy(*arguments[:3], freezing(arguments[3])))
        (thread := threading.Thread(target=write_as_zombie)).start()
        assert frozen.wait(120)
    monkeypatch.setattr(postgres_module, "STALE_SECONDS", 0)
    with pytest.raises(OutageError, match="another worker is writing the same rows"):
        owner.write(delivery)
    while not owner.position("lane"):
        with suppress(OutageError):
            owner.write(delivery)
    thawed.set()
    thread.join()
    assert failures
    assert postgres("SELECT id FROM sales") == [("a",)]


def test_a_user_who_may_not_create_the_positions_is_told_what_to_run(postgres, unique):
    user = unique("user").replace("-", "_")
    postgres(f"CREATE USER {user} PASSWORD '{PASSWORD}'; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    postgres(f"CREATE TABLE sales (id TEXT, item TEXT, cents INTEGER); GRANT INSERT ON sales TO {user}")
    table = SqlTable(postgres.url.replace("thalweg:", f"{user}:"), "sales", key="id")
    with pytest.raises(ThalwegError, match="permission denied") as failure:
        table.position("lane")
    postgres(re.search(r"run: (.*), and grant", str(failure.value))[1])
    postgres(f"GRANT SELECT, INSERT, UPDATE ON thalweg_positions TO {user}")
    with driver(table) as running:
        send(running, ORDERS, ("a", Order("tea", 1)))
        send(running, ORDERS, ("b", Order("tea", 1)))
    assert postgres("SELECT id FROM sales") == [("a",), ("b",)]


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("postgresql://thalweg:s3cret@{address}/postgres", "password authentication failed"),
        ("postgresql://thalweg@{address}/postgres?password=s3cret", "password authentication failed"),
        ("postgresql://thalweg:a@s3cret@{address}/postgres", "a second @"),
        ("postgresql://thalweg:s3cret/postgres", "not valid"),
        ("thalweg:s3cret@{address}", "not valid"),
        ("postgres://thalweg:s3cret@{address}/postgres", "knows no database called 'postgres'"),
        ("postgresql+asyncpg://thalweg:s3cret@{address}/postgres", "is async"),
        ("postgresql+pg8000://thalweg:s3cret@{address}/postgres", "needs the package 'pg8000'"),
    ],
)
def test_no_error_shows_the_password(postgres_server, url, words):
    table = SqlTable(url.format(address=f"127.0.0.1:{postgres_server.port}"), "sales", key="id")
    with pytest.raises(ThalwegError, match=words) as failure:
        table.check(ORDER_ROWS)
    assert "s3cret" not in "".join(traceback.format_exception(failure.value)) + repr(table)


def test_a_url_in_the_wrong_place_is_not_shown():
    url = "postgresql://thalweg:s3cret@db/shop"
    for mistaken in (lambda: SqlTable("sales", url, key="id"), lambda: driver(url)):
        with pytest.raises(TopologyError) as refusal:
            mistaken()
        assert "s3cret" not in str(refusal.value)
