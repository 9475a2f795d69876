"""`distinct`: passes on the first row of each key and identity, and leaves out its repeats.

Time is divided into spans as long as `within`, so at most one row of an identity passes in each span, and only three
spans can hold a row that is near a given one. Section 0 has an entry for each row that passed. Its value is the row's
time, and its key is made of:

- the time at which it is deleted, which is the end of the span after its own;
- the length-led key;
- the identity as canonical JSON or, if that has 16 bytes or more, a BLAKE2b digest of it in 16 bytes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, Final

from thalweg.core.batch import Batch
from thalweg.core.errors import BadRecordError
from thalweg.core.time import LATEST_TIME
from thalweg.core.typed import canonical_json
from thalweg.core.verify import shown
from thalweg.operators.isolation import apply
from thalweg.operators.nulls import drop_nulls
from thalweg.operators.operator import Operator, OperatorSpec, Section, Sections, StepContext
from thalweg.operators.storage.codecs import INTEGER
from thalweg.operators.storage.keys import length_led_key_after_time, pack_key, pack_time
from thalweg.operators.storage.time_queue import TimeQueue

_PASSED: Final = Section(0, INTEGER, length_led_key_after_time)
_DIGEST_SIZE: Final = 16


@dataclass(frozen=True)
class DeduplicateSpec(OperatorSpec):
    """A `distinct` step."""

    takes_back = True

    name: str
    by: Callable[[Any], object]
    within: int

    @property
    def goes_by_watermark(self) -> bool:
        return True

    def build(self, ctx: StepContext) -> Operator:
        return Deduplicate(ctx, self)

    def sections(self) -> Sections:
        return {self.name: (_PASSED,)}


class Deduplicate(Operator):
    """Emits a row at once, unless one of the same key and identity has passed less than `within` from it in time."""

    def __init__(self, ctx: StepContext, spec: DeduplicateSpec) -> None:
        super().__init__(ctx)
        self._by, self._within = spec.by, spec.within
        self._passed = TimeQueue(ctx.store(spec.name, _PASSED))

    def process(self, batch: Batch, port: int) -> None:
        batch = drop_nulls(self.ctx, batch, values=False)
        batch, identities = apply(self.ctx, self._identity, batch, batch.values)
        within, watermark = self._within, self.ctx.watermark
        # A late row counts at its watermark, so that its fate does not depend on what has been deleted so far.
        times = [
            min(max(*pair, watermark), LATEST_TIME) for pair in zip(batch.times, batch.source_watermarks, strict=True)
        ]
        prefixes = {
            span: [pack_time((near + 2) * within) for near in (span, span - 1, span + 1)]
            for span in {time // within for time in times}
        }
        rows = [row for row, identity in enumerate(identities) if identity is not None]
        entries: list[bytes] = []
        for row in rows:
            label = pack_key(batch.keys[row]) + identities[row]
            own, before, after = prefixes[times[row] // within]
            entries += own + label, before + label, after + label
        stored = self._passed.store.get_many(entries)
        passed = {entry: time for entry, time in zip(entries, stored, strict=True) if time is not None}
        new, repeats, triples = {}, [], iter(entries)
        for row, own, before, after in zip(rows, triples, triples, triples, strict=True):
            time = times[row]
            if (
                own in passed
                or time - passed.get(before, time - within) < within
                or passed.get(after, time + within) - time < within
            ):
                repeats.append(row)
            else:
                passed[own] = new[own] = time
        self._passed.put_many(new)
        self.ctx.emit(batch.without(repeats) if repeats else batch)

    def on_watermark(self, limit: int) -> bool:
        watermark = self.ctx.watermark
        if self._passed.next_time() <= watermark:
            self._passed.pop_due(watermark + 1, limit)
        return self._passed.next_time() > watermark

    def _identity(self, value: object) -> Any:
        if (identity := self._by(value)) is None:
            return None
        try:
            data = canonical_json(identity)
        except TypeError as error:
            raise BadRecordError(
                f"the function gave {shown(identity)}, which cannot be stored ({error}); "
                "give a str, a number, or a tuple or a dataclass of those"
            ) from None
        return data if len(data) < _DIGEST_SIZE else blake2b(data, digest_size=_DIGEST_SIZE).digest()
