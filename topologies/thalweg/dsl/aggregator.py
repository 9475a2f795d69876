"""What `compute` computes."""

from typing import Any, Generic

from thalweg.core.codec import Serde
from thalweg.dsl.typevars import R_co, V_contra


class Aggregator(Generic[V_contra, R_co]):
    """Computes a result of type `R` from values of type `V`. `agg` has the usual ones; subclass it for your own.

    Define `initial`, `add` and `result`. Define `merge` too for sessions, sliding windows and `look_back`, and
    `subtract` for groups. One object serves every key, so all that changes belongs in the accumulator. A method may
    change the accumulator that is its first argument, and return it.
    """

    serde: Serde[Any] | None = None
    """How to store an accumulator, in place of MessagePack."""
    order_matters: bool = True
    """Set it to `False` to promise that the result is the same in whatever order values are added and merged."""

    def initial(self) -> Any:
        """Returns an accumulator that holds no values. Its return annotation says how accumulators are stored."""
        raise NotImplementedError

    def add(self, accumulator: Any, value: V_contra, /) -> Any:
        """Returns the accumulator with one more value."""
        raise NotImplementedError

    def merge(self, accumulator: Any, later: Any, /) -> Any:
        """Returns one accumulator with the values of both."""
        raise NotImplementedError

    def subtract(self, accumulator: Any, value: V_contra, /) -> Any:
        """Returns the accumulator without a value that was added to it."""
        raise NotImplementedError

    def result(self, accumulator: Any, /) -> R_co:
        """Returns the result for an accumulator that holds at least one value."""
        raise NotImplementedError

    def identity(self) -> str:
        """Returns the words under which its state is recorded. An upgrade that changes them is refused.

        They are the name of the class. Add any parameter that gives an accumulator its meaning.
        """
        return type(self).__name__
