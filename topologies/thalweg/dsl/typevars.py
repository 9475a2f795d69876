"""The type variables of the DSL's signatures. Internal.

`K` and `V` are a key and a value, and `J` and `U` are another key and value. `R` is a result, `A` an accumulator, `L` a
late record's value, and `F` the first step of a pattern. `T` is any other type.
"""

from datetime import date
from decimal import Decimal
from typing import TypeAlias, TypeVar

Ordered: TypeAlias = int | float | Decimal | str | date
Score: TypeAlias = Ordered | tuple[Ordered, ...]
"""What values are ranked by."""

K = TypeVar("K")
V = TypeVar("V")
J = TypeVar("J")
U = TypeVar("U")
R = TypeVar("R")
A = TypeVar("A")
L = TypeVar("L")
F = TypeVar("F")
T = TypeVar("T")
K_co = TypeVar("K_co", covariant=True)
V_co = TypeVar("V_co", covariant=True)
R_co = TypeVar("R_co", covariant=True)
L_co = TypeVar("L_co", covariant=True)
T_co = TypeVar("T_co", covariant=True)
K_contra = TypeVar("K_contra", contravariant=True)
V_contra = TypeVar("V_contra", contravariant=True)
U_contra = TypeVar("U_contra", contravariant=True)
