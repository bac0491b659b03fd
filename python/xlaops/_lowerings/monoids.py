"""Reducers that `lax` knows, and so can differentiate."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from xlaops._arguments.functions import Traced
from xlaops._arguments.tensors import is_traced

OPERATORS: dict[str | None, Callable[[Any, Any], Array]] = {
    "add": lax.add,
    "mul": lax.mul,
    "max": lax.max,
    "min": lax.min,
}


@dataclass(frozen=True)
class Monoid:
    name: str
    combine: Callable[[Any, Any], Array]
    #: `lax` picks the form that has a gradient only when it is given this as a literal.
    identity: NDArray[Any]

    def finish(self, reduced: Array, init_value: Any) -> Array:
        if not is_traced(init_value) and np.asarray(init_value) == self.identity:
            return reduced
        return self.combine(reduced, init_value)


def recognise(reducer: Traced, dtype: np.dtype[Any]) -> Monoid | None:
    name = reducer.operator()
    if name is None or name not in OPERATORS or dtype == np.bool_:
        return None
    identity: Any
    if name in ("add", "mul"):
        identity = int(name == "mul")
    elif jnp.issubdtype(dtype, jnp.integer):
        identity = jnp.iinfo(dtype).min if name == "max" else jnp.iinfo(dtype).max
    elif jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize > 1:
        identity = -np.inf if name == "max" else np.inf
    else:
        return None
    return Monoid(name, OPERATORS[name], np.array(identity, dtype))
