"""Writing to users' topics. Internal."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from thalweg.dsl.graph import Flow, Graph, label, mistake, need_functions
from thalweg.dsl.topic import Sink, Topic, spec_of
from thalweg.operators.operator import FIRST_USERS_OUTPUT
from thalweg.operators.plan import Output
from thalweg.operators.route import Route
from thalweg.operators.stateless import SinkSpec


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


def refuse_internal(what: str, graph: Graph, topic: str) -> None:
    if re.fullmatch(rf"{re.escape(graph.app)}\.(slots|progress|manifest|.+\.(changelog|repartition))", topic):
        raise mistake(what, f"{topic!r} has the form of this app's internal topics; use another name")
