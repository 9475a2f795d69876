"""The part of `deliver` that runs in a slot. The runtime takes its output to the destination, through a topic."""

from dataclasses import dataclass
from typing import ClassVar

from thalweg.core.batch import Batch
from thalweg.operators.nulls import encode_present
from thalweg.operators.operator import StepContext
from thalweg.operators.plan import DeliveryTarget
from thalweg.operators.stateless import StatelessSpec


@dataclass(frozen=True)
class Deliver(StatelessSpec):
    """Encodes rows for the delivery topic."""

    to: DeliveryTarget
    keys_are_objects: bool

    def process(self, ctx: StepContext, batch: Batch, port: int) -> None:
        if self.keys_are_objects:
            batch, keys = encode_present(ctx, self.to.key, batch, batch.keys)
            batch = batch.with_keys(keys)
        batch, values = encode_present(ctx, self.to.value, batch, batch.values)
        ctx.emit(batch.with_values(values))


class DeliverTable(Deliver):
    needs_old_rows: ClassVar = True
