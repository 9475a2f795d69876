"""The options of a source, and their checks."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, Generic, Literal, TypedDict

from thalweg.core.policies import DeadLetter, Fail, Skip
from thalweg.core.time import Time
from thalweg.dsl.graph import APP_NAME, duration, mistake, need_functions, whole_number
from thalweg.dsl.topic import TopicSpec, check_topic_name
from thalweg.dsl.typevars import V
from thalweg.operators.plan import Source


class SourceOptions(TypedDict, Generic[V], total=False):
    """The keyword options of `Topology.stream` and `Topology.table`."""

    event_time: Callable[[V], Time]
    """Gives a value's time. Without it, the Kafka timestamp is used."""
    processing_time: bool
    """Whether to time records by the worker's clock instead, so that none is late."""
    out_of_order: timedelta
    """How far a record may be behind the newest of its partition and still be on time. The default is 0."""
    max_future: timedelta
    """How far a record's time may be ahead of its Kafka timestamp, and of the clock. The default is an hour."""
    trust_event_time: bool
    """Whether to ignore the Kafka timestamps, because they are wrong. Only the clock then bounds `event_time`."""
    idle_after: timedelta | None
    """How long a partition is silent before it stops holding time back. The default is 10 s; `None` is never."""
    advance_when_idle: bool
    """Whether the watermark goes on at the clock's pace when all partitions are idle."""
    on_error: Fail | Skip | DeadLetter
    """What to do with a record that does not decode, has a bad time or makes a step raise. The default is `Fail()`."""
    start: Literal["earliest", "latest"]
    """Where a new app starts to read. The default is "earliest"."""
    follow: str | Sequence[str]
    """The name of the app, or apps, that write the topic and call `publish_watermarks`. Time then follows theirs."""


def source_of(what: str, topic: TopicSpec, options: SourceOptions[Any]) -> Source:
    """Checks a source's options, and returns them as the plan holds them."""
    fields: dict[str, Any] = dict(options)
    if unknown := sorted(fields.keys() - SourceOptions.__optional_keys__):
        raise mistake(
            what, f"{unknown[0]} is not an option; the options are {', '.join(SourceOptions.__annotations__)}"
        )
    if "event_time" in fields:
        need_functions(what, event_time=fields["event_time"])
    for option, least in (("out_of_order", 0), ("max_future", 0), ("idle_after", 1)):
        if option in fields and (option != "idle_after" or fields[option] is not None):
            fields[option] = duration(what, option, fields[option], least=least)
    for option in ("processing_time", "advance_when_idle", "trust_event_time"):
        if not isinstance(fields.get(option, False), bool):
            raise mistake(what, f"{option} is {fields[option]!r:.80}; give True or False")
    if "follow" in fields:
        fields["follow"] = _followed(what, fields)
    source = Source(topic.name, topic.key, topic.value, topic.tombstones, **fields)
    if source.processing_time and (source.event_time is not None or source.out_of_order):
        raise mistake(what, "processing_time=True takes times from the clock; leave out event_time and out_of_order")
    if source.trust_event_time and source.event_time is None:
        raise mistake(what, "trust_event_time=True ignores the Kafka timestamps; give an event_time to use instead")
    if source.advance_when_idle and source.idle_after is None:
        raise mistake(what, "a source with idle_after=None is never idle, so advance_when_idle does nothing; drop one")
    if source.start not in ("earliest", "latest"):
        raise mistake(what, f'start is {source.start!r:.80}; give "earliest" or "latest"')
    _check_policy(what, source)
    return source


def caveat_of(source: Source) -> str | None:
    if source.processing_time:
        return "its times come from the clock"
    if source.advance_when_idle:
        return "while it is idle, its watermark follows the clock"
    return "what it reads depends on when the app first started" if source.start == "latest" else None


def settings_of(source: Source) -> dict[str, str]:
    """Returns the options that `thalweg describe` shows."""
    return {"follow": ",".join(source.follow)} if source.follow else {}


def _followed(what: str, fields: dict[str, Any]) -> tuple[str, ...]:
    given = fields["follow"]
    names = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    if not names or not all(isinstance(name, str) and APP_NAME.fullmatch(name) for name in names):
        raise mistake(what, f"follow is {given!r:.80}; give the name of the app that writes it, or a list of names")
    for option in ("event_time", "out_of_order", "processing_time"):
        if fields.get(option):
            raise mistake(what, f"with follow=, time is that of the app that writes the topic; leave out {option}")
    return tuple(dict.fromkeys(names))


def _check_policy(what: str, source: Source) -> None:
    policy = source.on_error
    if not isinstance(policy, Fail | Skip | DeadLetter):
        raise mistake(what, f"on_error is {policy!r:.80}; give Fail(), Skip() or DeadLetter(topic)")
    if not isinstance(policy, Fail) and policy.per_minute is not None:
        whole_number(what, "per_minute", policy.per_minute, least=0)
    if isinstance(policy, DeadLetter):
        if not isinstance(policy.topic, str):
            raise mistake(what, f"DeadLetter was given {policy.topic!r:.80}; give the topic's name")
        check_topic_name(what, policy.topic)
        if policy.topic == source.topic:
            raise mistake(what, "its dead letters would be read again for ever; send them to another topic")
