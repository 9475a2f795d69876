"""Writing to users' topics, and delivering to destinations. Internal."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, Final

from thalweg.core.codec import Codec
from thalweg.core.destination import Destination, RowType
from thalweg.core.serdes import NoCodec, codec_of, not_null, type_of
from thalweg.dsl.graph import Flow, Graph, check_name, label, mistake, need_functions
from thalweg.dsl.topic import Sink, Topic, spec_of
from thalweg.operators.deliver import Deliver, DeliverTable
from thalweg.operators.operator import FIRST_USERS_OUTPUT
from thalweg.operators.plan import DeliveryTarget, Output, Source
from thalweg.operators.route import Route
from thalweg.operators.stateless import SinkSpec

_PLAIN_KEYS: Final = codec_of(str | int | float | bool)
"""For the keys after `with_key`, which have no serde."""


def write(flow: Flow, topic: Sink[Any, Any]) -> None:
    spec = spec_of(topic, "sink")
    refuse_internal(label("sink", spec.name), flow.graph, spec.name)
    output = Output(spec.name, spec.key, spec.value)
    flow.add("sink", SinkSpec(flow.key, output), writes=output)


def route(flow: Flow, choose: Callable[[Any], object], to: Iterable[Sink[Any, Any]]) -> None:
    what = "route"
    need_functions(what, choose=choose)
    topics = list(to) if isinstance(to, Iterable) and not isinstance(to, str) else []
    if not topics:
        raise mistake(what, f"to is {to!r:.80}; give a list of every Topic that a record may go to")
    names = [spec_of(topic, what).name for topic in topics]
    for name, count in Counter(names).items():
        refuse_internal(what, flow.graph, name)
        if count > 1:
            raise mistake(what, f"to has {count} topics named {name!r}; give each once")

    def name_for(value: object) -> object:
        topic = choose(value)
        return topic.name if isinstance(topic, Topic) else topic

    step = flow.add(what, Route(name_for, dict(enumerate(names, FIRST_USERS_OUTPUT))))
    for output, topic in enumerate(topics, FIRST_USERS_OUTPUT):
        write(flow.after(step, output), topic)


def deliver(flow: Flow, destination: Destination[Any, Any], name: str, *, is_table: bool) -> None:
    what = label("deliver", name)
    check_name(what, name)
    has_methods = all(callable(getattr(destination, method, None)) for method in ("position", "write"))
    if isinstance(destination, type) or not has_methods:
        # Not its repr, since it may be a URL with a password.
        given = "a class" if isinstance(destination, type) else f"a {type(destination).__name__}"
        raise mistake(what, f"it was given {given}; give a SqlTable, or an instance of your own Destination")
    need_functions(what, position=destination.position, write=destination.write)
    key, value = _PLAIN_KEYS if isinstance(flow.key, NoCodec) else flow.key, not_null(flow.need_value(what))
    target = DeliveryTarget(destination, key, value, RowType(_type_in(key), _type_in(value), is_table))
    spec = (DeliverTable if is_table else Deliver)(target, keys_are_objects=key is _PLAIN_KEYS)
    flow.add("deliver", spec, name=name, delivers=target, settings={"input": "table" if is_table else "stream"})


def _type_in(codec: Codec[Any]) -> Any:
    return type_of(codec) or getattr(codec, "of", None)


def publish_watermarks(graph: Graph, topic: Sink[Any, Any]) -> None:
    what, name = "publish_watermarks", spec_of(topic, "publish_watermarks").name
    written = {step.writes.topic for step in graph.steps if step.writes}
    if name not in written:
        raise mistake(what, f"no step writes {name!r} so far; call this after .to(...)")
    graph.publish(name)
    sources = [step.role for step in graph.steps if isinstance(step.role, Source)]
    for used in written.union(source.topic for source in (*sources, *(each.source for each in graph.global_sources))):
        refuse_internal(what, graph, used)


def refuse_internal(what: str, graph: Graph, topic: str) -> None:
    holds_watermarks = graph.published and topic == f"{graph.app}.watermarks"
    if holds_watermarks or re.fullmatch(
        rf"{re.escape(graph.app)}\.(slots|progress|manifest|.+\.(changelog|repartition|delivery))",
        topic,
    ):
        raise mistake(what, f"{topic!r} has the form of this app's internal topics; use another name")
