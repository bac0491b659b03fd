"""One set of arguments for both programs. Abstract ones are drawn."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xlaops._compare import keys
from xlaops._compare.run.programs import OP, Array, Built, Program
from xlaops._compare.run.uses import Use, uses
from xlaops._native import TensorSpec, refusal

#: Small beside a gradient, which a large moment would hide.
_MOMENT = 1e-3


def require_equal_shapes(ours: Built, theirs: Built, other: str) -> None:
    """`other` says what the second program is, as in "on one device"."""
    advice = "Both must take the same arguments, so give global shapes that do not follow the mesh"
    if len(ours.types) != len(theirs.types):
        counts = f"{len(ours.types)} arrays on the mesh and {len(theirs.types)} {other}"
        raise refusal(OP, "shapes", f"args holds {counts}. {advice}")
    for name, this, that in zip(ours.names, ours.types, theirs.types, strict=True):
        if keys.form(this)[0] != keys.form(that)[0]:
            shapes = f"{list(this.shape)} on the mesh and {list(that.shape)} {other}"
            raise refusal(OP, "shapes", f"{name} has the shape {shapes}. {advice}")


def _is_abstract(array: Any) -> bool:
    return isinstance(array, jax.ShapeDtypeStruct | TensorSpec | jax.core.ShapedArray)


def first_unequal(ours: Built, theirs: Built) -> str | None:
    """The first argument to which the two builds gave different values."""
    for name, *both in zip(ours.names, ours.arrays, theirs.arrays, strict=True):
        if not any(map(_is_abstract, both)):
            this, that = (np.asarray(keys.plain(each)) for each in both)
            if not np.array_equal(this, that.astype(this.dtype), equal_nan=True):
                return name
    return None


def attempts(ours: Built, theirs: Built, reference: Program, seed: int) -> Iterator[list[Array]]:
    """Sets of arguments, each tamer than the last, for as long as the reference gives NaN."""
    given = [b if _is_abstract(a) else a for a, b in zip(ours.arrays, theirs.arrays, strict=True)]
    if not any(map(_is_abstract, given)):
        yield [np.asarray(keys.plain(each)) for each in given]
        return
    avals = [variable.aval for variable in reference.closed.jaxpr.invars]
    wanted = uses(reference.closed)
    for scale, is_positive in (1.0, False), (0.1, False), (0.1, True):
        yield [
            _drawn(np.random.default_rng([seed, k]), aval, use, name, scale, is_positive)
            if _is_abstract(array)
            else np.asarray(keys.plain(array))
            for k, (array, aval, use, name) in enumerate(
                zip(given, avals, wanted, ours.names, strict=True)
            )
        ]


def _drawn(
    random: np.random.Generator, aval: Any, use: Use, name: str, scale: float, is_positive: bool
) -> Array:
    shape, dtype = keys.form(aval)
    if keys.is_key(aval.dtype):
        values: Any = random.integers(0, 2**32, shape, np.uint32)
    elif dtype.kind == "b" or "mask" in name.lower():
        values = random.random(shape, np.float32) < 0.75
    elif jnp.issubdtype(dtype, jnp.integer):
        values = _integers(random, shape, int(jnp.iinfo(dtype).max), use)
    else:
        values = _floats(random, shape, use, is_positive)
        values *= scale
        if dtype.kind == "c":
            values = values + 1j * scale * _floats(random, shape, use, is_positive)
    return np.asarray(values).astype(dtype, copy=False)


def _integers(random: np.random.Generator, shape: Sequence[int], largest: int, use: Use) -> Any:
    if use.rows and shape and shape[-1]:
        return random.multinomial(use.rows, [1 / shape[-1]] * shape[-1], shape[:-1])
    if use.limit:
        return random.integers(0, min(use.limit, largest + 1), shape)
    # A lone integer is most often a count of steps, and Adam divides by nothing at step 0.
    return random.integers(int(not shape or use.is_positive), min(4, largest + 1), shape)


def _floats(random: np.random.Generator, shape: Sequence[int], use: Use, is_positive: bool) -> Any:
    if not shape:
        return np.asarray(random.uniform(0.1, 0.3))
    size = _MOMENT if use.is_running_average else max(use.fan_in or 1, 1) ** -0.5
    if is_positive or (use.is_positive and not use.fan_in):
        values = random.random(shape, np.float32)
        values += 0.5
        values *= size**2
    else:
        values = random.standard_normal(shape, np.float32)
        values *= size
    return values
