"""The part of `deliver` that runs in a slot. The runtime takes its output to the destination, through a topic."""

from dataclasses import dataclass
from typing import ClassVar

from thalweg.core.batch import Batch
from thalweg.core.errors import BadRecordError
from thalweg.operators.nulls import apply_present, encode_present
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
            batch, keys = apply_present(ctx, self._encode_plain, batch, batch.keys)
            batch = batch.with_keys(keys)
        batch, values = encode_present(ctx, self.to.value, batch, batch.values)
        ctx.emit(batch.with_values(values))

    def _encode_plain(self, key: object) -> bytes:
        if type(key) not in (str, int, float, bool):
            raise BadRecordError(
                f"after with_key, a key must be text or a number; for a {type(key).__name__}, use group_by"
            )
        return self.to.key.encode(key)


class DeliverTable(Deliver):
    needs_old_rows: ClassVar = True
