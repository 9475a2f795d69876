"""OpenTelemetry spans for a sample of the records. A worker imports this only if it traces."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Final, NamedTuple
from zlib import crc32

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from thalweg.core.batch import Batch, Headers, SourcePartition
from thalweg.operators.plan import Plan, Step
from thalweg.runtime.formats.frames import SpanLink

log = logging.getLogger("thalweg")

_W3C: Final = TraceContextTextMapPropagator()
_PARENT: Final = "traceparent"
_STATE: Final = "tracestate"
_RANGE: Final = 2**56
"""The last 56 bits of a trace id are the ones that W3C Trace Context asks to be random."""
_SPREAD: Final = 0x9E3779B97F4A7D
"""`_RANGE` over the golden ratio. Its multiples spread consecutive offsets evenly."""


class Run(NamedTuple):
    """Consecutive rows of a batch. With a `parent`, they are one sampled record's."""

    start: int
    stop: int
    parent: Context | None


@dataclass(frozen=True)
class RecordSpan:
    """The span of the record that is on its way through a stage."""

    _span: trace.Span
    _source: SourcePartition | None
    _offset: int

    def links(self) -> list[SpanLink]:
        """Returns what the stage after a shuffle needs to make its span a child of this one."""
        carrier: dict[str, str] = {}
        _W3C.inject(carrier, trace.set_span_in_context(self._span, Context()))
        if not (self._source and carrier and self._span.is_recording()):
            return []
        return [SpanLink(self._source, self._offset, carrier[_PARENT], carrier.get(_STATE, ""))]

    def note_failure(self, step: Step, error: Exception) -> None:
        """The error's message is left out, since it may quote the record."""
        self._span.set_status(trace.StatusCode.ERROR, f"{step.label} failed")
        self._span.set_attribute("error.type", type(error).__name__)

    def note_late(self, step: Step) -> None:
        self._span.add_event("late", {"thalweg.step": step.label})


class Tracing:
    """Chooses the records to trace, and opens their spans with the provider that the user has set up.

    The choice follows from a record alone, so that all workers make the same one. No header is ever changed.
    """

    def __init__(self, plan: Plan, ratio: float) -> None:
        self._plan = plan
        self._below = round(ratio * _RANGE)
        self._tracer = trace.get_tracer("thalweg")
        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            log.warning("spans go nowhere until the app's module calls opentelemetry.trace.set_tracer_provider(...)")

    def runs(self, start: Step, rows: Batch, links: Sequence[SpanLink]) -> Iterator[Run]:
        """Cuts a batch so that each sampled record stands alone."""
        parents, done = self._parents(start, rows, links), 0
        for row in sorted(parents):
            if row < done:
                continue
            if row > done:
                yield Run(done, row, None)
            done, origin = row + 1, (rows.sources[row], rows.offsets[row])
            while origin[0] and done in parents and (rows.sources[done], rows.offsets[done]) == origin:
                done += 1
            yield Run(row, done, parents[row])
        if done < len(rows):
            yield Run(done, len(rows), None)

    @contextmanager
    def span(self, start: Step, slot: int, rows: Batch, parent: Context) -> Iterator[RecordSpan]:
        """Makes a span current, so that the spans and log lines of the user's own code belong to it."""
        plan, source, offset = self._plan, rows.sources[0], rows.offsets[0]
        attributes: dict[str, str | int] = {
            "messaging.system": "kafka",
            "messaging.operation.name": "process",
            "messaging.operation.type": "process",
            "messaging.consumer.group.name": plan.app,
            "thalweg.slot": slot,
        }
        if source:
            attributes["messaging.destination.name"] = source[0]
            attributes["messaging.destination.partition.id"] = str(source[1])
            attributes["messaging.kafka.offset"] = offset
        name = f"process {plan.sources[start].topic if start in plan.sources else start.name}"
        with self._tracer.start_as_current_span(
            name, parent, trace.SpanKind.CONSUMER, attributes, record_exception=False, set_status_on_exception=False
        ) as span:
            yield RecordSpan(span, source, offset)

    def _parents(self, start: Step, rows: Batch, links: Sequence[SpanLink]) -> dict[int, Context]:
        parents: dict[int, Context] = {}
        if rows and start in self._plan.sources:
            salt, below = crc32(repr(rows.sources[0]).encode()) << 24, self._below
            chosen = [row for row, offset in enumerate(rows.offsets) if (salt + offset * _SPREAD) % _RANGE < below]
            parents = dict.fromkeys(chosen, Context())
        for row, headers in enumerate(rows.headers or ()):
            if headers and _PARENT in headers and (parent := self._continued(headers)):
                parents[row] = parent
            elif headers and _PARENT in headers and row in parents and _is_valid(_context(headers)):
                del parents[row]
        if links:
            known = {(link.source, link.offset): link for link in links}
            for row, origin in enumerate(zip(rows.sources, rows.offsets, strict=True)):
                if link := known.get(origin):  # type: ignore[arg-type]
                    parents[row] = _W3C.extract({_PARENT: link.traceparent, _STATE: link.tracestate})
        return parents

    def _continued(self, headers: Headers) -> Context | None:
        """Returns the record's own trace, if its producer sampled that and it is within the ratio."""
        try:
            # Parsing takes microseconds, so most records are turned away on a glance at the id.
            if int(headers[_PARENT][21:35], 16) >= self._below:
                return None
        except ValueError:
            return None
        context = _context(headers)
        return context if trace.get_current_span(context).get_span_context().trace_flags.sampled else None


def _context(headers: Mapping[str, bytes]) -> Context:
    return _W3C.extract({name: headers[name].decode(errors="replace") for name in (_PARENT, _STATE) if name in headers})


def _is_valid(context: Context) -> bool:
    return trace.get_current_span(context).get_span_context().is_valid
