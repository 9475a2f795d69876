"""Serves each request to rewrite an app's state once, however often a deployment tool repeats it.

`<app>.thalweg-requests` has a record for each request, and one for the app's latest start. It outlives resets. A
request that has not been served stays open only while nothing else has been written there since it was first made.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Final, NamedTuple

import msgspec

from thalweg.broker.errors import RejectedError
from thalweg.broker.interface import Broker, NewTopic, Partition, Records, partitions_in
from thalweg.core.clock import Clock
from thalweg.core.errors import FormatError, RefusedError
from thalweg.core.time import HOUR, format_time
from thalweg.operators.plan import Plan
from thalweg.runtime.deployment.members import wait_until_stopped
from thalweg.runtime.deployment.topic_settings import configured, create_as_allowed
from thalweg.runtime.deployment.topics import COMPACTED
from thalweg.runtime.formats.envelope import Envelope
from thalweg.runtime.formats.topic_io import append, read_range
from thalweg.runtime.settings import Settings

STALE_AFTER: Final = HOUR
"""How long a request may wait for the app to stop."""
_START: Final = b"start"


class Request(NamedTuple):
    """What tells one request from another."""

    action: str
    """The command, with the flags that decide what it does."""
    id: str
    again: str = ""
    """Tells a deliberate repetition from the request that it repeats."""

    @property
    def forgets_state(self) -> bool:
        """A rescale forgets nothing. It also reads input itself, so moved offsets do not show that the app has run."""
        return not self.action.startswith("rescale")

    @property
    def key(self) -> bytes:
        return msgspec.json.encode(self)


class Recorded(msgspec.Struct, frozen=True):
    """How far a request has come. Times are epoch milliseconds."""

    request: Request
    first_offset: int
    """Where the topic ended when the request was first made."""
    asked_at: int
    input_offsets: frozenset[tuple[Partition, int]] | None = None
    """The group's offsets in the inputs, once an attempt has found the app stopped."""
    served_at: int | None = None


_RECORD: Final = Envelope("request", 1, Recorded)


class AlreadyServedError(RefusedError):
    """The request was carried out earlier. Whoever repeats it has what they asked for."""


def requests_topic(app: str) -> str:
    return f"{app}.thalweg-requests"


def note_start(broker: Broker, app: str, now: int) -> None:
    """Calls off any open request, since whoever starts the app no longer waits for it."""
    exists = False
    with suppress(RejectedError):  # ACLs that name each topic need not name this one, until a request is made.
        exists = bool(broker.topics([requests_topic(app)]))
    if exists:
        append(broker, {Partition(requests_topic(app), 0): Records([_START], [b""], [now])})


@contextmanager
def serving(broker: Broker, plan: Plan, request: Request | None, settings: Settings, clock: Clock) -> Iterator[None]:
    """Runs the block once the app has stopped. Raises `RefusedError` first, if the request is not open."""
    if request is None:
        wait_until_stopped(broker, plan.app, clock)
        yield
        return
    topic = NewTopic(requests_topic(plan.app), 1, COMPACTED, settings.replication)
    create_as_allowed(broker, [configured(topic, settings.topic_config)], settings.topic_config)
    _write(broker, plan.app, open_request(broker, plan, request, clock.now()), clock.now())
    wait_until_stopped(broker, plan.app, clock)
    record = open_request(broker, plan, request, clock.now())  # The app may have been started during the wait.
    if record.input_offsets is None:
        record = msgspec.structs.replace(record, input_offsets=_committed(broker, plan))
        _write(broker, plan.app, record, clock.now())
    yield
    _write(broker, plan.app, msgspec.structs.replace(record, served_at=clock.now()), clock.now())


def open_request(broker: Broker, plan: Plan, request: Request, now: int) -> Recorded:
    """Returns the record of a request that may be served now, or raises `RefusedError`. It writes nothing."""
    records, offsets = _read(broker, plan.app)
    own = records.get(request)
    # A request that does not say that it is a repetition is the same as any that did.
    same = [each for each in records.values() if each is own or each.request._replace(again="") == request]
    if not same:
        return Recorded(request, max(offsets.values(), default=-1) + 1, now)
    name, remedy = f"the request {request.id!r} for `{request.action}`", "To ask anew, give the request a new id"
    if served := [each.served_at for each in same if each.served_at is not None]:
        raise AlreadyServedError(f"{name} was served at {format_time(max(served))}. {remedy}")
    later = {key for key, offset in offsets.items() if own and offset >= own.first_offset} - {request.key}
    # Release 0.1.0 does not note its starts, but its commits show.
    has_moved = own and own.input_offsets is not None and not _committed(broker, plan) <= own.input_offsets
    if _START in later or (has_moved and request.forgets_state):
        raise RefusedError(f"{name} is called off, as the app has run since it was made. {remedy}")
    if later or own is None:
        raise RefusedError(f"{name} is called off, as another has taken its place. {remedy}")
    if own.input_offsets is None and now > own.asked_at + STALE_AFTER:
        raise RefusedError(f"{name} is stale: it was made at {format_time(own.asked_at)}, and never begun. {remedy}")
    return own


def _committed(broker: Broker, plan: Plan) -> frozenset[tuple[Partition, int]]:
    partitions = partitions_in(broker.topics([source.topic for source in plan.sources.values()]))
    return frozenset((partition, at.offset) for partition, at in broker.committed(plan.app, partitions).items())


def _read(broker: Broker, app: str) -> tuple[dict[Request, Recorded], dict[bytes | None, int]]:
    """Returns each request's latest record, and the offset of each key's."""
    partitions = partitions_in(broker.topics([requests_topic(app)]))
    records: dict[Request, Recorded] = {}
    offsets: dict[bytes | None, int] = {}
    for fetched in read_range(broker, broker.start_offsets(partitions), broker.end_offsets(partitions)):
        for offset, key, value in zip(fetched.offsets, fetched.records.keys, fetched.records.values, strict=True):
            offsets[key] = offset
            if key != _START:
                record = _decoded(value, fetched.partition.topic, offset)
                records[record.request] = record
    return records, offsets


def _decoded(value: bytes | None, topic: str, offset: int) -> Recorded:
    try:
        return _RECORD.decode(value, topic)
    except FormatError:  # Its remedy is a reset, which would not help here.
        raise FormatError(
            f"this release cannot read {topic!r} at offset {offset}, so it cannot tell which requests were served. "
            "Upgrade thalweg, or delete that topic"
        ) from None


def _write(broker: Broker, app: str, record: Recorded, now: int) -> None:
    append(broker, {Partition(requests_topic(app), 0): Records([record.request.key], [_RECORD.encode(record)], [now])})
