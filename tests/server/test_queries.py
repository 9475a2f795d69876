"""`/stores/<name>/<key>` on two instances, so that about half of the calls are forwarded."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from threading import Event
from urllib.parse import quote, urlencode

import pytest

from tests.server.rig import APP, LONG_SESSION, Rig, now
from tests.support.commands import Commands
from thalweg.core.time import format_time

STORES_APP = """
from dataclasses import dataclass
from datetime import date

@dataclass(frozen=True)
class Pair:
    a: int
    b: str

class Remember(Processor[str, int, int]):
    last = ValueState("last", int)

    def on_record(self, n: int, ctx: Context[str, int]) -> None:
        ctx.state(self.last).set(n)

class Backwards:
    def encode(self, text):
        return text.encode()[::-1]

    def decode(self, data):
        return data[::-1].decode()

numbers = app.stream(IN, out_of_order=minutes(5))
numbers.to(OUT)
app.expose(numbers.to_table(name="latest"))
numbers.count(name="hidden")
app.expose(numbers.window(Tumbling(minutes(1))).count(name="per-minute"))
app.expose(numbers.group_by(lambda n: Pair(n, "x"), key=Pair, name="by-pair").count(name="pairs"))
app.expose(numbers.group_by(lambda n: date(2020, 1, 1), key=date, name="by-day").count(name="days"))
app.expose(numbers.process(Remember(), name="remember").store(Remember.last))
app.expose(numbers.group_by(lambda n: bytes([248 + n % 8]), key=bytes, name="by-byte").count(name="binary"))
app.expose(numbers.group_by(lambda n: f"n{n % 4}", key=Backwards(), name="by-own").count(name="own"))
app.expose(app.global_table(Topic(app.name + "-rates", key=bytes, value=list[int]), name="rates"))
"""
KEYS = [
    "plain",
    "",
    "a/b",
    "/",
    "..",
    "a//../b",
    "100%",
    "%2F",
    "a+b c",
    "?x=1#y",
    "line\nbreak",
    "\0",
    "żółw 🐢",
    "<b>",
]
TOKEN = "open-sesame"
MINUTE = now() // 60_000 * 60_000


@pytest.fixture(scope="module")
def served(kafka, tmp_path_factory):
    with Commands(tmp_path_factory.mktemp("stores"), kafka.address) as thalweg:
        rig = Rig(thalweg, f"stores-{now()}")
        rig.write_app(STORES_APP, more_topics=["rates"])
        rig.send([(b"\xff/", [])], topic="rates")
        instances = [rig.start(name, *LONG_SESSION, token=TOKEN) for name in "ab"]
        rig.send([(key, number) for number, key in enumerate(KEYS)], at=MINUTE)
        rig.send([("plain", 0)], at=MINUTE + 60_000)
        rig.shared_as(1, 1)
        rig.wait_until("every record", lambda: instances[0].answer("/stores/days/2020-01-01").body.endswith(b":15}"))
        yield rig, instances


def test_any_key_works_from_any_instance(served):
    for instance in served[1]:
        for number, key in enumerate(KEYS):
            for target in (f"/stores/latest/{quote(key, safe='/+')}", f"/stores/latest?key={quote(key, safe='')}"):
                assert instance.answer(target).json == {"key": key, "value": number}


@pytest.mark.parametrize(
    ("target", "key", "value"),
    [
        ("pairs/" + quote('{ "b": "x", "a": 0 }'), {"a": 0, "b": "x"}, 2),
        ("days/%222020-01-01%22", "2020-01-01", 15),
        ("remember.last/plain", "plain", 0),
        ("rates/%FF/", {"base64": "/y8="}, []),
    ],
)
def test_each_kind_of_store_and_key(served, target, key, value):
    for instance in served[1]:
        assert instance.answer(f"/stores/{target}").json == {"key": key, "value": value}


@pytest.mark.parametrize(("store", "keys"), {"latest": len(KEYS), "binary": 8, "own": 4, "days": 1, "rates": 1}.items())
def test_every_listed_key_can_be_looked_up_and_browsed_from(served, store, keys):
    rig, (a, b) = served
    rig.wait_until("every key", lambda: len(a.answer(f"/stores/{store}?limit=100").json["items"]) == keys)
    items = a.answer(f"/stores/{store}?limit=100").json["items"]
    asked = [(instance, item) for instance in (a, b) for item in items]
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(lambda each: each[0].answer(f"/stores/{store}?encoded_key={each[1]['encoded_key']}"), asked)
        assert [each.json for each in found] == [{"key": item["key"], "value": item["value"]} for _, item in asked]
    assert b.answer(f"/stores/{store}?encoded_start={quote(items[-1]['encoded_key'])}").json["items"] == items[-1:]


@pytest.mark.parametrize(
    ("query", "minutes"),
    [
        ("", [0, 1]),
        (f"?from={MINUTE + 59_999}", [0, 1]),
        (f"?from={MINUTE + 60_000}", [1]),
        (f"?to={format_time(MINUTE + 60_000)}", [0]),
        (f"?from=0&to={MINUTE}", []),
        ("?" + urlencode({"from": f"{datetime.fromtimestamp(MINUTE // 1000 + 60, UTC):%F %T} UTC"}), [1]),
    ],
    # The times come from the clock, and processes that run tests together must agree on their names.
    ids=["all", "from its last instant", "from its end", "to a date", "between", "from a time on the page"],
)
def test_windows_take_a_range(served, query, minutes):
    for instance in served[1]:
        windows = instance.answer(f"/stores/per-minute/plain{query}").json["value"]
        assert [(each["start"], each["value"]) for each in windows] == [(MINUTE + n * 60_000, 1) for n in minutes]


@pytest.mark.parametrize(
    ("target", "status", "words"),
    [
        ("/stores/latest/nobody", 404, "holds nothing"),
        ("/stores/per-minute/nobody", 404, "holds nothing"),
        ("/stores/remember.last/nobody", 404, "holds nothing"),
        ("/stores/binary/gA==", 404, "taken as text. Give a key that is not text in base64, as encoded_key"),
        ("/stores/binary?encoded_key=%80", 400, "is base64"),
        ("/stores/binary?encoded_key=gA==&key=a", 400, "either key or encoded_key"),
        ("/stores/latest?encoded_key=gA==", 400, "the key is not"),
        ("/stores/hidden/plain", 404, "pass it to app.expose"),
        ("/stores/per-minute/plain?to=2020-01-01+12:00:00", 400, "with a zone"),
        ("/stores/latest", 400, "give a key"),
        ("/stores/latest/%FF", 400, "the key is not"),
        ("/stores/pairs/3", 400, "the key is not"),
        ("/stores/latest/plain?from=1", 400, "are for windows"),
        ("/stores/per-minute/plain?from=2020-01-01", 400, "with a zone"),
        ("/stores/per-minute/plain?form=1", 400, "unknown or repeated"),
        ("/elsewhere", 404, "/status"),
    ],
)
def test_refusals_say_why(served, target, status, words):
    for instance in served[1]:
        response = instance.answer(target)
        assert (response.status, words in response.json["error"]) == (status, True), response


def test_a_long_key_gets_an_answer_or_a_reason_from_any_instance(served):
    rig, instances = served
    key, longer = "é" * 40_000, "x" * 300_000
    rig.send([(longer, 78)], at=MINUTE)
    rig.send([(key, 77)], at=MINUTE)
    for instance in instances:
        target = f"/stores/latest?key={quote(key)}"
        rig.wait_until("the key", lambda each=instance, at=target: each.answer(at).json == {"key": key, "value": 77})
        assert instance.answer(f"/stores/latest?start={quote(key)}&limit=1").json["items"][0]["value"] == 77
        for target in (
            f"/stores/latest/{longer}",
            "/stores/latest/" + "x" * 20_000_000,
            "/stores/latest?start=" + "x" * 250_000,  # Only its form between instances is too long.
        ):
            response = instance.get(target)
            assert (response.status, "too long" in response.json["error"]) == (400, True)
        page = instance.answer("/stores/latest?start=xxx&limit=1")  # What the refusal advises.
        assert [(each["key"], each["value"]) for each in page.json["items"]] == [(longer, 78)]


def test_only_short_reads_are_served(served):
    instance = served[1][0]
    refused = instance.get("/status", {"Authorization": f"Bearer {TOKEN}" + "x" * 9000})
    assert (refused.status, "too long" in refused.json["error"], TOKEN in refused.json["error"]) == (400, True, False)
    assert instance.get("/status", body=b"x").status == 413
    assert instance.get("/stores/latest/plain", method="DELETE").status == 405
    assert TOKEN not in instance.process.log


def test_the_token_guards_all_but_probes_and_metrics(served):
    rig, instances = served
    for wrong in ({}, {"Authorization": "Bearer other"}, {"Authorization": "Bearer é"}, {"Thalweg-Forwarded": "1"}):
        for target in (
            "/",
            "/status",
            "/peer/reports",
            "/stores/latest/plain",
            "/stores/hidden/x",
            "/metrics/../status",
        ):
            response = instances[0].get(target, wrong)
            assert (response.status, rig.name.encode() in response.body) == (401, False)
    assert [instances[0].ready().get(path, {}).status for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3
    assert "--token-file" in rig.thalweg("status", APP).output
    assert [worker["reporting"] for worker in rig.status("--token-file", "token")["workers"]] == [True, True]


def test_a_forwarded_call_is_not_forwarded_again(served):
    headers = {"Authorization": f"Bearer {TOKEN}", "Thalweg-Forwarded": "1"}
    refused, answered = sorted(
        (each.get("/stores/latest/plain", headers) for each in served[1]), key=lambda r: -r.status
    )
    assert (refused.status, refused.headers["Retry-After"], answered.status) == (503, "1", 200)


def test_records_are_processed_during_a_flood(served):
    rig, instances = served
    done = Event()

    def flood(instance):
        statuses = set()
        while not done.is_set():
            statuses.add(instance.get("/stores/latest/plain").status)
        return statuses

    with ThreadPoolExecutor(40) as pool:
        floods = [pool.submit(flood, instance) for instance in instances * 20]
        try:
            rig.send([(f"more-{number}", 100) for number in range(20_000)], at=MINUTE)
            target = "/stores/pairs/" + quote(json.dumps({"a": 100, "b": "x"}))
            rig.wait_until("the records", lambda: instances[0].answer(target).json.get("value") == 20_000)
            assert instances[0].get("/healthz").status == 200
        finally:
            done.set()
    assert {200} <= set().union(*(each.result() for each in floods)) <= {200, 503}
