"""Spans follow a record across shuffles, are sampled, and change no result."""

import asyncio
import random
import subprocess
import sys
from datetime import timedelta

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.support.harness import TroubledDriver
from thalweg.core import extras
from thalweg.core.errors import RefusedError
from thalweg.dsl import Skip, Topic, Topology, Tumbling
from thalweg.testing import Driver

IN, OUT = Topic("in", key=str, value=int), Topic("out", key=int, value=int)


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # The public setter works once in a process.
    return exporter.get_finished_spans


def parent(trace_id, flags=1):
    return {"traceparent": b"00-%032x-%016x-%02x" % (trace_id, 7, flags), "tracestate": b"shop=1"}


def twice_regrouped():
    app = Topology("traced")
    once = app.stream(IN).group_by(lambda n: n % 3, key=int, name="first")
    once.group_by(lambda n: n % 5, key=int, name="second").to(OUT)
    return app


def send_all(driver, headers):
    with driver.batch():
        for n, own in enumerate(headers):
            driver.send(IN, str(n), n, headers=own, timestamp=1000 + n)


def test_each_record_of_a_batch_has_a_chain_of_spans_in_its_own_trace(spans):
    with Driver(twice_regrouped(), trace_ratio=1) as driver:
        send_all(driver, [parent(n + 1) for n in range(20)])
    for trace_id in range(1, 21):
        chain = [span for span in spans() if span.context.trace_id == trace_id]
        assert [span.name for span in chain] == ["process in", "process first", "process second"]
        assert [span.parent.span_id for span in chain] == [7, *(span.context.span_id for span in chain[:2])]
        assert {span.context.trace_state["shop"] for span in chain} == {"1"}
        assert len({span.attributes["messaging.kafka.offset"] for span in chain}) == 1


@pytest.mark.parametrize("has_parent", [True, False])
def test_a_record_is_sampled_in_every_stage_or_in_none(spans, has_parent):
    rng = random.Random(0)
    with Driver(twice_regrouped(), trace_ratio=0.1) as driver:
        send_all(driver, [parent(rng.getrandbits(128)) if has_parent else None for _ in range(1000)])
    traces = [span.context.trace_id for span in spans()]
    assert 70 < len(set(traces)) < 130
    assert set(map(traces.count, traces)) == {3}


def test_the_producers_choice_stands_and_a_bad_header_starts_a_trace(spans):
    bad = [b"", b"\xff" * 55, b"00-" + b"0" * 32 + b"-" + b"0" * 16 + b"-01"]
    with Driver(twice_regrouped(), trace_ratio=1) as driver:
        send_all(driver, [parent(5, flags=0), *({"traceparent": each} for each in bad)])
        assert len(driver.read(OUT)) == 4
    assert [span.parent for span in spans() if span.name == "process in"] == [None] * 3
    assert len(spans()) == 9


def test_the_users_spans_are_children_and_failures_and_lateness_are_marked(spans):
    def invert(n):
        with trace.get_tracer("user").start_as_current_span(f"invert {n}"):
            pass
        return 1 // n

    async def call(n):
        with trace.get_tracer("user").start_as_current_span(f"call {n}"):
            await asyncio.sleep(0)
        return n

    app = Topology("traced")
    numbers = app.stream(IN, on_error=Skip()).map_async(call).peek(invert)
    numbers.window(Tumbling(timedelta(seconds=1))).count(name="counts")
    with Driver(app, trace_ratio=1, partitions=1) as driver, driver.batch():
        for n, time in enumerate([5000, 5000, 10]):
            driver.send(IN, "k", n, timestamp=time)
    ours = [span for span in spans() if span.name == "process in"]
    parents = {span.name: span.parent.span_id for span in spans() if span not in ours}
    assert parents == {f"{what} {n}": ours[n].context.span_id for what in ("call", "invert") for n in range(3)}
    assert [span.attributes.get("error.type") for span in ours] == ["ZeroDivisionError", None, None]
    assert [[event.name for event in span.events] for span in ours] == [[], [], ["late"]]


@pytest.mark.parametrize("ratio", [0.3, 1])
def test_results_with_their_headers_and_times_are_those_of_an_untraced_run(spans, ratio):
    def results(ratio):
        rng = random.Random(1)
        headers = [rng.choice([None, parent(rng.getrandbits(128))]) for _ in range(100)]
        with TroubledDriver(twice_regrouped(), rng, trace_ratio=ratio) as driver:
            send_all(driver, headers)
            return sorted((each.value, each.key, each.timestamp, each.headers) for each in driver.read_records(OUT))

    untraced = results(0)
    assert (len(untraced), spans()) == (100, ())
    assert results(ratio) == untraced
    assert spans()


def test_opentelemetry_is_not_imported_unless_tracing_is_on():
    program = """
import sys, thalweg.cli.run
from thalweg.examples import lowercase
from thalweg.testing import Driver
for ratio in (0, 0.5):
    with Driver(lowercase.app, trace_ratio=ratio):
        print("opentelemetry" in sys.modules, "opentelemetry.trace" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["False", "False", "True", "True"]
    assert "set_tracer_provider" in done.stderr


@pytest.mark.parametrize("ratio", [-0.1, 1.5, float("nan")])
def test_a_ratio_out_of_range_is_refused(ratio):
    with pytest.raises(RefusedError, match="give a share from 0 to 1"):
        Driver(twice_regrouped(), trace_ratio=ratio)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "opentelemetry")
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    with pytest.raises(RefusedError, match=r"pip install 'thalweg\[tracing\]'"):
        Driver(twice_regrouped(), trace_ratio=1)
