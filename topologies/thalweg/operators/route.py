"""`route`: sends each row to one of several sinks."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from thalweg.core.batch import Batch
from thalweg.core.errors import BadRecordError
from thalweg.core.verify import shown
from thalweg.operators.isolation import apply
from thalweg.operators.operator import StepContext
from thalweg.operators.stateless import StatelessSpec


@dataclass(frozen=True)
class Route(StatelessSpec):
    """Emits each row on the output for the topic that `choose` names. An ordinary sink reads each output."""

    choose: Callable[[Any], object]
    topics: Mapping[int, str]
    """By output."""

    @property
    def users_outputs(self) -> Mapping[int, str]:
        return self.topics

    def process(self, ctx: StepContext, batch: Batch, port: int) -> None:
        batch, outputs = apply(ctx, self._output_for, batch, batch.values)
        rows: defaultdict[int, list[int]] = defaultdict(list)
        for row, output in enumerate(outputs):
            rows[output].append(row)
        for output, taken in rows.items():
            ctx.emit(batch if len(taken) == len(batch) else batch.take(taken), output)

    @cached_property
    def _outputs(self) -> dict[object, int]:
        return {topic: output for output, topic in self.topics.items()}

    def _output_for(self, value: object) -> int:
        topic = self.choose(value)
        if not isinstance(topic, str) or topic not in self._outputs:
            raise BadRecordError(
                f"the function chose {shown(topic, 300)}, which to= does not list; add that topic there"
            )
        return self._outputs[topic]
