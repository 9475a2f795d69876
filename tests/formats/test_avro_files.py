"""`send --dry-run` with Avro and Faust types, and with container files."""

import io
import json

import avro.datafile
import avro.io
import avro.schema
import pytest
from click.testing import CliRunner

from tests.support.avro_data import ORDER_V1, ORDER_V2, record
from thalweg.cli.main import thalweg

PAYMENT = record("Payment", user="string", by=[record("Card", number="string"), record("Cash", cents=("long", 0))])
APP = f"""
from dataclasses import dataclass
import faust
from tests.support.avro_data import OrderV1, OrderV2
from thalweg.dsl import Avro, Topic, Topology
from thalweg.faust import FaustSerde

@dataclass
class Card:
    number: str

@dataclass
class Cash:
    cents: int

@dataclass
class Payment:
    user: str
    by: Card | Cash

class Visit(faust.Record):
    user: str

app = Topology("files")
app.stream(Topic("orders", key=Avro(str, '"string"'), value=Avro(OrderV2, {json.dumps(ORDER_V2)!r})))
app.stream(Topic("payments", key=str, value=Avro(Payment, {json.dumps(PAYMENT)!r})))
app.stream(Topic("json-orders", key=str, value=OrderV1))
app.stream(Topic("visits", key=str, value=FaustSerde(Visit)))
"""
ORDERS = [{"user": "ann", "cents": 5}, {"user": "bob", "cents": 6}]


@pytest.fixture
def send(tmp_path, monkeypatch):
    (tmp_path / "avro_files_app.py").write_text(APP)
    monkeypatch.syspath_prepend(tmp_path)

    def send(topic, data, exit_code=0):
        arguments = ["send", "avro_files_app:app", topic, "--key", "user", "--dry-run"]
        result = CliRunner().invoke(thalweg, arguments, input=data, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.stderr if exit_code else [tuple(json.loads(line).values()) for line in result.stdout.splitlines()]

    return send


def container(schema, rows, codec="deflate"):
    file = io.BytesIO()
    writer = avro.datafile.DataFileWriter(file, avro.io.DatumWriter(), avro.schema.parse(json.dumps(schema)), codec)
    for row in rows:
        writer.append(row)
    writer.flush()
    return file.getvalue()


@pytest.mark.parametrize("codec", ["null", "deflate"])
def test_a_container_file_is_resolved_to_the_topics_schema(send, codec):
    expected = [(row["user"], {**row, "currency": "EUR"}) for row in ORDERS]
    assert send("orders", container(ORDER_V1, ORDERS, codec)) == expected


def test_a_container_file_loads_into_a_json_topic(send):
    assert send("json-orders", container(ORDER_V1, ORDERS)) == [(row["user"], row) for row in ORDERS]


def test_a_container_file_that_is_cut_off_or_of_another_type_sends_nothing(send):
    assert "not a whole Avro container file" in send("orders", container(ORDER_V1, ORDERS)[:-20], exit_code=1)
    wrong = container(record("Order", user="string", cents="string"), [{"user": "ann", "cents": "5"}])
    assert "record 1: Order.cents was written as string" in send("orders", wrong, exit_code=1)


def test_csv_loads_into_an_avro_topic(send):
    assert send("orders", "user,cents,currency\nann,5,USD\n") == [("ann", {**ORDERS[0], "currency": "USD"})]


def test_json_finds_its_branch_of_a_union_of_dataclasses(send):
    rows = [{"user": "ann", "by": {"number": "4"}}, {"user": "bob", "by": {"cents": 5}}]
    assert send("payments", "\n".join(map(json.dumps, rows))) == [(row["user"], row) for row in rows]
    assert "by: 7 is none of [record Card, record Cash]" in send("payments", '{"user": "ann", "by": 7}', exit_code=1)


def test_json_loads_as_a_faust_model(send):
    assert send("visits", '{"user": "ann"}') == [("ann", {"user": "ann"})]
