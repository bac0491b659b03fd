"""Reducers that `lax` knows, and so can differentiate."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from xlaops._ops.arguments.functions import Traced
from xlaops._ops.arguments.tensors import is_traced

OPERATORS: dict[str | None, Callable[[Any, Any], Array]] = {
    "add": lax.add,
    "mul": lax.mul,
    "max": lax.max,
    "min": lax.min,
}


@dataclass(frozen=True)
class Monoid:
    name: str
    dtype: np.dtype[Any]

    @property
    def combine(self) -> Callable[[Any, Any], Array]:
        return OPERATORS[self.name]

    @property
    def identity(self) -> NDArray[Any]:
        """`lax` picks the form that has a gradient only when it is given this as a literal."""
        if self.name in ("add", "mul"):
            return np.array(int(self.name == "mul"), self.dtype)
        low, high = -np.inf, np.inf
        if jnp.issubdtype(self.dtype, jnp.integer):
            low, high = jnp.iinfo(self.dtype).min, jnp.iinfo(self.dtype).max
        return np.array(low if self.name == "max" else high, self.dtype)

    def finish(self, reduced: Array, init_value: Any) -> Array:
        if not is_traced(init_value) and np.asarray(init_value) == self.identity:
            return reduced
        return self.combine(reduced, init_value)


def recognise(reducer: Traced, dtype: np.dtype[Any]) -> Monoid | None:
    name = reducer.operator()
    if name is None or name not in OPERATORS or dtype == np.bool_:
        return None
    has_infinity = jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize > 1
    has_identity = name in ("add", "mul") or has_infinity or jnp.issubdtype(dtype, jnp.integer)
    return Monoid(name, dtype) if has_identity else None
