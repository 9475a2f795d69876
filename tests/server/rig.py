"""An app written to a file, its instances, and calls to them on the loopback address."""

import json
import os
import re
import shutil
import textwrap
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from typing import NamedTuple

import pytest
from prometheus_client.parser import text_string_to_metric_families

from thalweg.broker.interface import NewTopic, Records

APP = "served:app"
LONG_SESSION = ("--kafka", "session.timeout.ms=30000")
"""For tests whose slots must stay put. A starved instance can miss the usual session of 3 s."""

_PRELUDE = """
import time
from thalweg.dsl import *

app = Topology({name!r})
IN = Topic({name!r} + "-in", key=str, value=int)
OUT = Topic({name!r} + "-out", key=str, value=int)
"""


def now():
    return time.time_ns() // 1_000_000


def program(name, *other_places):
    """The path of a program that a test needs. Without it the test fails in CI, and elsewhere is named as left out."""
    if path := shutil.which(name) or next((str(place) for place in other_places if place.exists()), None):
        return path
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"left out: {name} is not installed")
    return None


class Response(NamedTuple):
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Instance:
    def __init__(self, process, thalweg, token=None):
        self.process, self.token, self._thalweg = process, token, thalweg
        served = thalweg.wait_until("a port", lambda: re.search(r"serving on http://127.0.0.1:(\d+)", process.log))
        self.port = int(served[1])

    def get(self, target, headers=None, method="GET", body=None):
        """Sends the target exactly as it is. With no answer, the status is 0."""
        if headers is None:
            headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        with (
            closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection,
            suppress(OSError, HTTPException),
        ):
            connection.request(method, target, body, headers)
            response = connection.getresponse()
            return Response(response.status, dict(response.headers), response.read())
        return Response(0, {}, b"")

    def answer(self, target):
        """The first answer that does not say to try again."""

        def settled():
            response = self.get(target)
            return response if response.status not in (0, 503) else None

        return self._thalweg.wait_until(f"an answer to {target}", settled)

    def ready(self):
        self._thalweg.wait_until("readiness", lambda: self.get("/readyz").status == 200)
        return self

    def status_when(self, what, condition):
        def reached():
            response = self.get("/status")
            assert response.status == 200, response
            return response.json if condition(response.json) else None

        return self._thalweg.wait_until(what, reached)

    def metric(self, name, **labels):
        """The values of the series that have these labels."""
        families = text_string_to_metric_families(self.get("/metrics").body.decode())
        samples = (sample for family in families for sample in family.samples)
        return [each.value for each in samples if each.name == name and labels.items() <= each.labels.items()]


class Rig:
    def __init__(self, thalweg, name):
        self.thalweg, self.name = thalweg, name
        self.wait_until = thalweg.wait_until
        self.input, self.output = f"{name}-in", f"{name}-out"

    def write_app(self, body, partitions=2, more_topics=()):
        (self.thalweg.folder / "served.py").write_text(_PRELUDE.format(name=self.name) + textwrap.dedent(body))
        topics = (self.input, self.output, *(f"{self.name}-{topic}" for topic in more_topics))
        self.thalweg.broker.create_topics([NewTopic(topic, partitions) for topic in topics])

    def start(self, name, *flags, token=None):
        if token:
            (self.thalweg.folder / "token").write_text(token + "\n")
            flags = (*flags, "--token-file", "token")
        return Instance(self.thalweg.instance(APP, name, "--http", "127.0.0.1:0", *flags), self.thalweg, token)

    def shared_as(self, *shares):
        self.wait_until(f"slots shared as {shares}", lambda: self.thalweg.shares(self.name) == list(shares))

    def send(self, pairs, partition=None, at=None, topic="in"):
        self.thalweg.produce(f"{self.name}-{topic}", records(pairs, at), partition)

    def status(self, *flags):
        return json.loads(self.thalweg("status", APP, "--format", "json", *flags).output)


def records(pairs, at=None):
    keys = [key if isinstance(key, bytes) else key.encode() for key, _ in pairs]
    values = [value if isinstance(value, bytes) else json.dumps(value).encode() for _, value in pairs]
    return Records(keys, values, [at or now()] * len(keys))


def records_in(status):
    return status["throughput"]["records_in"] if status["throughput"] else 0
