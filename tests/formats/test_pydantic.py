"""Pydantic's models go wherever a dataclass goes, and are validated exactly once."""

import dataclasses
import json
import subprocess
import sys
from collections import deque
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from enum import StrEnum
from ipaddress import IPv4Address
from typing import Annotated, Generic, Literal, NamedTuple, TypeVar

import msgspec
import pydantic
import pytest
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, HttpUrl, RootModel, SecretStr, field_validator
from typing_extensions import TypedDict

from thalweg.cli.loading.checks import RecordEncoder
from thalweg.cli.loading.loader import LoadedRecord
from thalweg.cli.loading.rows import LoadError
from thalweg.cli.user_topics import UserTopic
from thalweg.core.errors import BadRecordError, RefusedError, ThalwegError
from thalweg.core.serdes import codec_of, key_codec_of, stored_codec_of
from thalweg.core.verify import RoundTripError, checked_encoder
from thalweg.dsl import Avro, DeadLetter, Json, JsonSchema, Topic, Topology, TopologyError, Tumbling, Windowed, seconds
from thalweg.server.display import as_json
from thalweg.server.lookups import parse_key
from thalweg.testing import Driver

T = TypeVar("T")
NOON = datetime(2024, 5, 1, 12, tzinfo=timezone(timedelta(hours=2)))


class Order(BaseModel):
    item: str = Field(alias="itemName", min_length=1)
    cents: int = Field(validation_alias="euros")
    card: SecretStr = SecretStr("")
    note: str = Field("", exclude=True)

    @field_validator("cents")
    @classmethod
    def in_cents(cls, euros):
        return euros * 100


class Colour(StrEnum):
    RED = "red"
    BLUE = "blue"


class Red(BaseModel):
    colour: Literal[Colour.RED] = Colour.RED
    shade: int = 0


class Blue(BaseModel):
    colour: Literal[Colour.BLUE] = Colour.BLUE
    shade: int = 0


class Tree(BaseModel):
    children: list["Tree"] = []
    parent: "Tree | None" = None


class Box(BaseModel, Generic[T]):
    content: T


class Loose(BaseModel):
    model_config = ConfigDict(extra="allow", use_enum_values=True)
    colour: Colour
    _seen: int = 7


class Rich(BaseModel):
    url: HttpUrl
    address: IPv4Address | str
    at: AwareDatetime | None
    price: Annotated[Decimal, Field(gt=0)]
    paint: Annotated[Red | Blue, Field(discriminator="colour")]
    recent: deque[int]
    by_name: dict[str, tuple[Red, int]]
    anything: pydantic.JsonValue
    text_or_time: str | datetime


@pydantic.dataclasses.dataclass(frozen=True)
class Reading:
    degrees: float = Field(ge=-273.15, alias="deg")
    place: str = "here"


@dataclasses.dataclass
class Plain:
    red: Red
    count: int = 1


class Tagged(msgspec.Struct, tag=True, rename="camel"):
    the_red: Red


class Pair(NamedTuple):
    red: Red
    count: int


class Entry(TypedDict):
    red: Red


class Key(BaseModel, frozen=True):
    region: str = Field("eu", alias="Region")
    at: datetime = NOON


RICH = Rich(
    url="https://example.com/a?b=é", address=IPv4Address("127.0.0.1"), at=NOON, price=Decimal("1.50"),
    paint=Blue(shade=2), recent=[1, 2], by_name={"a": (Red(), 1)}, anything={"a": [1, None]},
    text_or_time=NOON,
)  # fmt: skip
VALUES = [
    (Order, Order(itemName="tea", euros=3, card="4242", note="kept in state")),
    (Rich, RICH),
    (Tree, Tree(children=[Tree(), Tree(parent=Tree())])),
    (Box[Red], Box[Red](content=Red(shade=1))),
    (RootModel[list[Red]], RootModel[list[Red]]([Red()])),
    (Loose, Loose(colour="red", more=[1])),
    (Reading, Reading(deg=3.5)),
    (list[Red | Blue | None], [Red(), None, Blue()]),
    (Windowed[Red], Windowed(0, 5, Red(), "early")),
    (Plain, Plain(Red(shade=3))),
    (Tagged | int, Tagged(Red())),
    (Pair, Pair(Red(), 2)),
    (Entry, {"red": Red()}),
]


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(("of", "value"), VALUES, ids=lambda each: getattr(each, "__name__", ""))
def test_a_value_comes_back_from_storage_as_it_was(of, value, packed):
    codec = stored_codec_of(of, packed=packed)
    again = codec.decode(checked_encoder(codec)(value))
    assert (again, repr(again)) == (value, repr(value))
    assert getattr(again, "model_fields_set", None) == getattr(value, "model_fields_set", None)


@pytest.mark.parametrize(("of", "value"), [VALUES[number] for number in (2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12)])
def test_a_value_comes_back_from_a_topic(of, value):
    assert Json(of).decode(Json(of).encode(value)) == value


def test_a_topic_has_pydantics_own_json():
    assert Json(Rich).encode(RICH) == RICH.model_dump_json(by_alias=True).encode()
    assert (
        Json(Windowed[Red]).encode(Windowed(0, 5, Red())) == b'{"start":0,"end":5,"value":{"colour":"red","shade":0}}'
    )
    assert json.loads(as_json([Key()])) == [{"Region": "eu", "at": "2024-05-01T12:00:00+02:00"}]


def test_a_validator_runs_once_however_often_the_value_is_stored():
    orders, raw = Topic("orders", key=str, value=Order), Topic("orders", key=str, value=bytes)
    out = Topic("out", key=str, value=Windowed[list[tuple[int, str, str]]])
    app = Topology("app")
    by_item = app.stream(orders).group_by(lambda order: order.item, key=str, name="by-item")
    latest = by_item.to_table(name="latest")
    seen = by_item.window(Tumbling(seconds(1))).collect(name="seen")
    seen.map(lambda w: Windowed(w.start, w.end, [(o.cents, o.card.get_secret_value(), o.note) for o in w.value])).to(
        out
    )
    with Driver(app, partitions=2) as driver:
        driver.send(raw, "a", b'{"itemName":"tea","euros":3,"card":"4242","note":"hot"}', timestamp=1)
        driver.restart(lose_disk=True)
        assert driver.query(latest, "tea").cents == 300
        driver.finish()
        assert driver.read(out) == [("tea", Windowed(0, 1000, [(300, "4242", "hot")]))]


@pytest.mark.parametrize(
    ("of", "data", "words"),
    [
        (Order, b'{"itemName":"","euros":1,"card":"4242"}', "itemName: String should have at least 1 character"),
        (Order, b'{"item":"tea","euros":1,"card":"4242"}', "itemName: Field required"),
        (Order, b'{"itemName":', "Invalid JSON"),
        (Reading, b'{"deg":-300}', "deg: Input should be greater than or equal to -273.15"),
        (Plain, b'{"red":{"shade":"dark"}}', "shade: Input should be a valid integer"),
    ],
)
def test_an_invalid_record_goes_to_the_error_policy_and_its_data_is_not_quoted(of, data, words):
    app = Topology("app")
    app.stream(Topic("in", key=str, value=of), on_error=DeadLetter("dead")).peek(print)
    with Driver(app) as driver:
        driver.send(Topic("in", key=str, value=bytes), "k", data)
        [letter] = driver.read_records(Topic("dead", key=bytes, value=bytes))
    told = b" ".join(letter.headers.values()).decode()
    assert words in told
    assert "4242" not in told


def test_the_driver_sends_a_model_that_reads_other_names_than_it_writes():
    class Click(BaseModel):
        page: str = Field(validation_alias="url")

    clicks, pages = Topic("clicks", key=str, value=Click), Topic("pages", key=str, value=str)
    app = Topology("app")
    app.stream(clicks).map(lambda click: click.page).to(pages)
    with Driver(app) as driver:
        driver.send(clicks, "k", Click(url="/home"))
        assert driver.read(pages) == [("k", "/home")]


def test_the_driver_sends_secrets_and_excluded_fields_in_full():
    class Login(BaseModel):
        password: SecretStr
        device: str = Field("", exclude=True)

    logins, app = Topic("logins", key=str, value=Login), Topology("app")
    latest = app.table(logins, name="latest")
    with Driver(app) as driver:
        driver.send(logins, "ann", login := Login(password="sesame", device="phone"))
        assert driver.query(latest, "ann") == login


class Shop(BaseModel, frozen=True):
    number: int = Field(validation_alias="shopId")


@pytest.mark.parametrize("key", [Shop, JsonSchema(Shop)])
def test_a_key_that_reads_other_names_than_it_writes_is_placed_as_it_is_read(key):
    names, visits = Topic("names", key=key, value=str), Topic("visits", key=bytes, value=int)
    out, app = Topic("out", key=Shop, value=str), Topology("app")
    by_shop = app.stream(visits).group_by(lambda n: Shop(shopId=n), key=Shop, name="by")
    by_shop.join(app.table(names, name="names"), lambda _, name: name).to(out)
    with Driver(app, partitions=5) as driver:
        for number, name in enumerate("abcdefgh"):
            driver.send(names, Shop(shopId=number), name)
            driver.send(visits, None, number)
        assert sorted(name for _, name in driver.read(Topic("out", key=bytes, value=str))) == list("abcdefgh")


@pytest.mark.parametrize(("part", "of"), [("key", Order), ("value", Order), ("value", list[Order])])
def test_send_refuses_what_a_validator_would_change_twice(part, of):
    order = Order(itemName="tea", euros=1)
    plain = {"key": "k", "value": "v"}
    codecs = {"key": codec_of(str), "value": codec_of(str), part: codec_of(of)}
    topic = UserTopic("orders", "input", **codecs)
    record = LoadedRecord(**plain | {part: order if of is Order else [order]}, timestamp=None, place=lambda _: "line 1")
    with pytest.raises(LoadError, match=f"would read another {part} than the file gives"):
        RecordEncoder(topic, topic.serdes(None), {}).encode(record)


def test_equal_keys_have_equal_bytes_and_a_query_may_use_aliases():
    codec = key_codec_of(Key)
    stored = codec.encode(Key())
    assert codec.encode(Key(Region="eu", at=NOON.astimezone(UTC))) == stored
    assert parse_key(codec, b'{"Region":"eu"}') == (Key(), stored)


def test_a_regrouped_stream_meets_a_table_whose_keys_are_models():
    names, visits = Topic("names", key=Key, value=str), Topic("visits", key=bytes, value=str)
    out, app = Topic("out", key=Key, value=str), Topology("app")
    by_region = app.stream(visits).group_by(
        lambda region: Key(Region=region, at=NOON.astimezone(UTC)), key=Key, name="by"
    )
    by_region.join(app.table(names, name="names"), lambda _, name: name).to(out)
    with Driver(app, partitions=5) as driver:
        for region in "abcdefgh":
            driver.send(names, Key(Region=region, at=NOON.astimezone(UTC)), region.upper())
            driver.send(visits, None, region)
        assert sorted(name for _, name in driver.read(out)) == list("ABCDEFGH")


def test_what_would_change_silently_is_refused():
    class DarkRed(Red):
        darkness: int = 1

    with pytest.raises(RoundTripError):
        checked_encoder(codec_of(Red))(DarkRed())
    with pytest.raises(BadRecordError, match="a Blue cannot be stored"):
        codec_of(Plain).encode(Blue())
    with pytest.raises(BadRecordError, match="JSON has no way to write inf"):
        Json(Reading).encode(Reading(deg=float("inf")))
    with pytest.raises(TopologyError, match="no fixed order"):
        Topic("t", key=Box[frozenset[int]], value=int)


def counting(of):
    app = Topology("app")
    return app, app.stream(Topic("in", key=str, value=of)).to_table(name="latest")


def upgraded(old, new):
    with Driver(counting(old)[0]) as driver:
        driver.send(Topic("in", key=str, value=bytes), "k", b'{"n":1}')
        app, latest = counting(new)
        driver.restart(app=app, lose_disk=True)
        return driver.query(latest, "k")


def test_an_upgrade_is_judged_by_the_fields():
    def model(**fields):
        return pydantic.create_model("Model", **fields)

    old = model(n=(int, ...))
    later = upgraded(old, model(n=(int, Field(alias="N")), tags=(list[str], Field(default_factory=list))))
    assert (later.n, later.tags, later.model_fields_set) == (1, [], {"n"})
    assert upgraded(dataclasses.make_dataclass("Row", [("n", int)]), old) == old(n=1)
    with pytest.raises(RefusedError, match="was int and is now str"):
        upgraded(old, model(n=(str, ...)))
    with pytest.raises(RefusedError, match="has no default"):
        upgraded(old, model(n=(int, ...), m=(int, ...)))


def test_a_new_fields_default_is_validated_if_the_model_asks_for_that():
    class Later(BaseModel, validate_default=True, alias_generator=str.upper):
        n: int
        rate: Decimal = "1.5"
        twice: int = None
        left: int = Field("as it is", validate_default=False)

        @field_validator("n")
        @classmethod
        def only_for_new_records(cls, n):
            return -n

        @field_validator("twice", mode="before")
        @classmethod
        def filled_in(cls, _, info):
            return 2 * info.data["n"]

    later = upgraded(pydantic.create_model("Model", n=int), Later)
    assert dict(later) == {"n": 1, "rate": Decimal("1.5"), "twice": 2, "left": "as it is"}


def test_a_pydantic_dataclass_keeps_the_bytes_that_the_first_release_stored():
    reading = Reading(deg=3.5)
    assert codec_of(Reading).encode(reading) == msgspec.json.encode(reading)
    assert Json(Reading).decode(msgspec.json.encode(reading)) == reading


def test_avro_validates_a_model_from_a_topic_and_not_from_state():
    class Price(BaseModel):
        cents: Annotated[int, pydantic.AfterValidator(lambda n: n + 1)] = Field(alias="Cents", lt=10)

    schema = json.dumps({"type": "record", "name": "Price", "fields": [{"name": "Cents", "type": "long"}]})
    prices, app = Topic("prices", key=str, value=Avro(Price, schema)), Topology("app")
    latest = app.table(prices, name="latest")
    with Driver(app) as driver:
        driver.send(prices, "k", Price.model_construct(cents=1))
        driver.restart(lose_disk=True)
        assert driver.query(latest, "k").cents == 2
        with pytest.raises(ThalwegError, match="not a valid Price"):
            driver.send(prices, "k", Price.model_construct(cents=50))


def test_no_optional_package_is_imported_until_it_is_needed():
    code = (
        "import sys, thalweg.dsl as d; d.Topic('t', key=int, value=d.Debezium(dict)); "
        "print({'pydantic', 'google', 'jsonschema', 'fastavro'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"
