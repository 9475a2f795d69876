"""Observes an instance on a real broker from outside: its routes, its metrics, and the JSON that it prints."""

import json
import re
import uuid
from contextlib import contextmanager

from prometheus_client.parser import text_string_to_metric_families

from tests.promises.record import json_facts
from tests.server.rig import APP, Rig
from tests.support.commands import Commands

BODY = """
numbers = app.stream(IN, on_error=DeadLetter(app.name + "-dead"), idle_after=None)
totals = numbers.sum(int, name="totals")
totals.to(OUT)
app.expose(totals)
app.expose_dead_letters()
app.expose_hot_keys()
app.expose(numbers.window(Tumbling(days(1))).count(name="daily"))
"""
ROUTES = ("/", "/healthz", "/readyz", "/metrics", "/status")
QUERIES = (
    "/dead-letters",
    "/hot-keys",
    "/stores/totals/a",
    "/stores/totals?key=a",
    "/stores/totals/absent",
    "/stores/absent/a",
    "/stores/totals",
    "/stores/totals?start=a&end=b&limit=1",
    "/stores/daily/a?from=0&to=9999999999999",
    "/stores/daily?key=a&from=2000-01-01T00:00:00Z&to=2200-01-01T00:00:00Z",
)


@contextmanager
def running_app(folder, address):
    """Gives the rig and an instance that has committed a good record and a dead-letter record."""
    with Commands(folder, address) as thalweg:
        rig = Rig(thalweg, f"promises-{uuid.uuid4().hex[:10]}")
        rig.write_app(BODY, partitions=1)
        # Each route is read once, and during an eviction or an abort some answer otherwise.
        time_outs = "--kafka", "session.timeout.ms=60000", "--kafka", "transaction.timeout.ms=60000"
        instance = rig.start("state", "--log-format", "json", *time_outs, token="secret").ready()
        rig.send([("a", 1), ("a", b"not a number")])
        rig.wait_until("a dead-letter record", lambda: sum(instance.metric("thalweg_records_dead_lettered_total")))
        for name in ("thalweg_watermark_seconds", "thalweg_lag_records"):
            rig.wait_until(name, lambda name=name: instance.metric(name))
        yield rig, instance


def observe(rig, instance):
    rig.send([("a", 1)])  # A key is hot for only half a minute.
    rig.wait_until("a hot key", lambda: instance.get("/hot-keys").json["steps"][0]["keys"])
    yield from http_facts(instance.get)
    for topic, flags in ((rig.output, ()), (f"{rig.name}-dead", ("--details",))):
        yield from json_facts(" ".join(["thalweg tail", *flags]), rig.thalweg.tail(APP, topic, *flags)[0])
    yield from json_facts("thalweg run --log-format json", json.loads(instance.process.log.splitlines()[0]))
    yield from (("thalweg status --format json", f"has .{name}") for name in rig.status("--token-file", "token"))


def http_facts(get):
    # The answer to an unknown path lists the routes, which is how a new one is noticed.
    listed = re.findall(r"(?<!\S)/[a-z-]+(?![\w/])", get("/absent").json["error"])
    for target in dict.fromkeys([*ROUTES, *listed, *QUERIES]):
        subject, response = f"GET {target}", get(target)
        yield subject, f"answers {response.status} with {response.headers['Content-Type'].partition(';')[0]}"
        yield subject, f"answers {get(target, method='HEAD').status} to HEAD"
        yield subject, f"answers {get(target, headers={}).status} without the token"
        if target in QUERIES:
            yield from json_facts(subject, response.json)
    # The fields below these are recorded from their types, by `commands.status_type`.
    yield from (("GET /status", f"has .{name}") for name in get("/status").json)
    for family in text_string_to_metric_families(get("/metrics").body.decode()):
        for sample in family.samples:
            yield sample.name, f"is a {family.type} metric"
            yield from ((sample.name, f"has the label {label}") for label in sample.labels)
