"""`thalweg describe`, which prints an app's plan as text, as a Mermaid diagram or as JSON."""

import json
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass

import click

from thalweg.cli.caveats import caveats
from thalweg.cli.options import app_argument
from thalweg.cli.user_topics import internal_topics, user_topics
from thalweg.dsl import Topology
from thalweg.dsl.topology import plan_of
from thalweg.operators.operator import LATE, MAIN
from thalweg.operators.plan import Edge, Plan, Step
from thalweg.runtime.deployment.topics import TopicNames


@click.command("describe")
@app_argument
@click.option("--format", "form", type=click.Choice(["text", "mermaid", "json"]), default="text", help="How to print.")
def command(app: Topology, form: str) -> None:
    """Prints an app's stages, topics and stores.

    Steps that fall outside "same input, same answer" are marked, with the reason. No broker is needed.

    \b
    Example:
      thalweg describe shop:app --format mermaid
    """
    description = describe(plan_of(app))
    if form == "json":
        click.echo(json.dumps(asdict(description), indent=2))
    else:
        click.echo("\n".join(_text(description) if form == "text" else _mermaid(description)))


@dataclass(frozen=True)
class InputView:
    """One input of a step: the number of the step that feeds it, and the name of that step's output."""

    step: int
    output: str


@dataclass(frozen=True)
class StepView:
    """One step as the command shows it. The fields are those of the JSON form."""

    id: int
    kind: str
    name: str | None
    site: str
    inputs: list[InputView]
    reads: str | None
    writes: str | None
    stores: list[str]
    settings: dict[str, int | str | bool | None]
    caveat: str | None

    @property
    def title(self) -> str:
        subject = self.name or self.reads or self.writes
        return f"{self.kind} {subject}" if subject else self.kind


@dataclass(frozen=True)
class Description:
    """An app as the command shows it, from which all three formats are printed."""

    app: str
    stages: list[list[StepView]]
    topics: list[dict[str, str]]
    stores: list[dict[str, str | bool]]


def describe(plan: Plan) -> Description:
    ids = {step: number for number, step in enumerate(plan.steps, 1)}
    reasons = caveats(plan)

    def view(step: Step) -> StepView:
        return StepView(
            id=ids[step],
            kind=step.kind,
            name=step.name,
            site=step.site,
            inputs=[InputView(ids[edge.step], _output_name(edge)) for edge in step.inputs],
            reads=plan.topic_read_by(step) if step in plan.sources or step in plan.shuffles else None,
            writes=step.writes.topic if step.writes else TopicNames(plan.app).delivery(step) if step.delivers else None,
            stores=[store.name for store in step.stores],
            settings=dict(step.settings),
            caveat=reasons.get(step),
        )

    roles = {name: topic.role for name, topic in user_topics(plan).items()}
    roles |= internal_topics(plan, TopicNames(plan.app))
    kept_in = {name: plan.changelog(name) for name in plan.stores}
    kept_in |= {table.name: table.source.topic for table in plan.global_sources}
    return Description(
        app=plan.app,
        stages=[[view(step) for step in stage] for stage in _stages(plan)],
        topics=[{"name": name, "role": role} for name, role in roles.items()],
        stores=[
            {"name": name, "topic": topic, "global": name not in plan.stores, "exposed": name in plan.exposed}
            for name, topic in kept_in.items()
        ],
    )


def _output_name(edge: Edge) -> str:
    own = {**spec.output_names, **spec.users_outputs} if (spec := edge.step.spec) else {}
    return {MAIN: "main", LATE: "late", **own}.get(edge.output, "other")


def _stages(plan: Plan) -> list[list[Step]]:
    """Groups the steps into stages: those that are connected with no repartition topic between them."""
    groups: list[set[Step]] = []
    for entries in plan.stage_inputs.values():
        touched = [group for group in groups if not group.isdisjoint(entries)]
        groups = [group for group in groups if group not in touched] + [set(entries).union(*touched)]
    stages = [[step for step in plan.steps if plan.stage_inputs[step][0] in group] for group in groups]
    return sorted(stages, key=lambda stage: plan.steps.index(stage[0]))


def _text(description: Description) -> Iterator[str]:
    yield f"App {description.app}"
    for number, stage in enumerate(description.stages, 1):
        yield f"\nStage {number}"
        for step in stage:
            links = (f"{link.step}{'' if link.output == 'main' else '.' + link.output}" for link in step.inputs)
            parts = [
                f"{step.id:>3}  {step.title}",
                f"<- {', '.join(links)}" if step.inputs else "",
                " ".join(f"{name}={value}" for name, value in step.settings.items()),
                f"({step.site})",
            ]
            yield "  ".join(filter(None, parts))
            if step.caveat:
                yield f'     ! outside "same input, same answer": {step.caveat}'
    yield "\nTopics"
    yield from (f"  {topic['name']}  ({topic['role']})" for topic in description.topics)
    if description.stores:
        yield "\nStores"
    for store in description.stores:
        notes = "".join(f", {note}" for note in ("global", "exposed") if store[note])
        yield f"  {store['name']}  (restored from {store['topic']}{notes})"


def _mermaid(description: Description) -> Iterator[str]:
    yield "flowchart TD"
    steps = [step for stage in description.stages for step in stage]
    for number, stage in enumerate(description.stages, 1):
        yield f'  subgraph stage{number}["Stage {number}"]'
        for step in stage:
            label = "<br>".join(map(_escaped, [step.title, *([f"! {step.caveat}"] if step.caveat else [])]))
            opening, closing = ("[(", ")]") if step.stores else ("[", "]")
            yield f'    s{step.id}{opening}"{label}"{closing}{":::caveat" if step.caveat else ""}'
        yield "  end"
    for step in steps:
        for link in step.inputs:
            arrow = "-.->" if step.reads else "-->"
            yield f"  s{link.step} {arrow}{'' if link.output == 'main' else f'|{_escaped(link.output)}|'} s{step.id}"
    yield "  classDef caveat stroke-dasharray: 4 4"


def _escaped(text: str) -> str:
    return re.sub(r"[^\w .,!'-]", lambda found: f"#{ord(found[0])};", text)
