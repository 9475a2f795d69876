"""`map_async`: many calls in flight, and their results in the order of the rows."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Final

from thalweg.core.batch import Batch
from thalweg.operators.isolation import apply
from thalweg.operators.operator import Operator, OperatorSpec, StepContext

_FIRST_PAUSE: Final = 20
_LONGEST_PAUSE: Final = 1000


@dataclass(frozen=True)
class MapAsyncSpec(OperatorSpec):
    """The function that `map_async` awaits, and the limits on its calls. `timeout` is in milliseconds."""

    takes_back = keeps_nothing = True

    fn: Callable[[Any], Awaitable[Any]]
    concurrency: int
    timeout: int
    retries: int
    fallback: Callable[[Any, Exception], Any] | None

    @property
    def longest_wait(self) -> int:
        return (self.retries + 1) * self.timeout + self.retries * _pause(self.retries)

    def build(self, ctx: StepContext) -> Operator:
        return MapAsync(ctx, self)


@dataclass(frozen=True)
class _Failed:
    value: Any
    error: BaseException


class MapAsync(Operator):
    """Awaits the calls for a whole batch on the worker's event loop, and emits their results in row order."""

    def __init__(self, ctx: StepContext, spec: MapAsyncSpec) -> None:
        super().__init__(ctx)
        self._spec = spec
        self._permits = ctx.call_permits()

    def process(self, batch: Batch, port: int) -> None:
        outcomes = self.ctx.wait_for(self._call_all(batch.values), len(batch))
        batch, values = apply(self.ctx, self._result_of, batch, outcomes)
        self.ctx.emit(batch.with_values(values))

    async def _call_all(self, values: list[Any]) -> list[Any]:
        outcomes: list[Any] = [None] * len(values)
        waiting = enumerate(values)

        async def call_in_turn() -> None:
            for row, value in waiting:
                async with self._permits:
                    outcomes[row] = await self._call(value)

        async with asyncio.TaskGroup() as group:
            for _ in range(min(self._spec.concurrency, len(values))):
                group.create_task(call_in_turn())
        return outcomes

    async def _call(self, value: Any) -> Any:
        outcome = await self._attempt(value)
        for retry in range(1, self._spec.retries + 1):
            if not (isinstance(outcome, _Failed) and isinstance(outcome.error, Exception)):
                break
            await asyncio.sleep(_pause(retry) / 1000)
            outcome = await self._attempt(value)
        return outcome

    async def _attempt(self, value: Any) -> Any:
        limit = asyncio.timeout(self._spec.timeout / 1000)
        try:
            async with limit:
                return await self._spec.fn(value)
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) is None or task.cancelling():
                raise
            # Something that the call awaited was cancelled. Left alone, that would end this task with no result.
            failure = RuntimeError("the call was cancelled")
            failure.__cause__ = error
            return _Failed(value, failure)
        except Exception as error:
            if limit.expired() and isinstance(error, TimeoutError):
                error.args = (f"no answer in {self._spec.timeout} ms; raise timeout=, or give retries= or fallback=",)
            return _Failed(value, error)
        except (SystemExit, KeyboardInterrupt) as error:
            return _Failed(value, error)  # Left alone, these would end the loop. The worker raises them instead.

    def _result_of(self, outcome: Any) -> Any:
        if not isinstance(outcome, _Failed):
            return outcome
        if self._spec.fallback is None or not isinstance(outcome.error, Exception):
            raise outcome.error
        return self._spec.fallback(outcome.value, outcome.error)


def _pause(retry: int) -> int:
    """Returns the milliseconds to wait before the retry of this number, counted from 1."""
    return min(_FIRST_PAUSE << min(max(retry - 1, 0), 10), _LONGEST_PAUSE)
