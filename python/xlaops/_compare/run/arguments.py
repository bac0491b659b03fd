"""The arguments of both runs. Concrete ones are taken from `build`, and abstract ones are drawn."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from xlaops._compare import keys
from xlaops._compare.run import preparing
from xlaops._compare.run.builds import Built
from xlaops._compare.run.input_usage import Usage, usage_of
from xlaops._compare.run.programs import OP, Array
from xlaops._native import refusal

#: An optimizer's moment is drawn small, since a large one would hide the gradient.
_MOMENT = 1e-3


class Arguments(NamedTuple):
    """Each run's arguments. Both hold the same array, unless its layout follows the mesh."""

    sharded: list[Array]
    reference: list[Array]

    def replacing(self, arrays: Mapping[int, Array]) -> "Arguments":
        return Arguments(*([arrays.get(k, old) for k, old in enumerate(side)] for side in self))

    @property
    def layouts(self) -> list[tuple[Array, Array]]:
        return [(a, b) for a, b in zip(self.sharded, self.reference, strict=True) if a is not b]


class Inputs:
    """Where the arguments come from."""

    def __init__(self, sharded: Built, reference: Built, other: str, seed: int) -> None:
        """`other` says what the second program is, as in "on one device"."""
        self.names, self._seed = [name for name, _ in sharded.step.inputs], seed
        self._avals = reference.program.traced.in_avals
        self._given = _concrete_arguments(sharded), _concrete_arguments(reference)
        _require_equal_counts(len(self._given[0]), len(self._given[1]), other)
        #: The arguments to which the two builds give other values. Both runs take the mesh's.
        self.overruled: list[str] = []
        self._laid_out = self._layouts(reference)
        self._require_equal_shapes(sharded.program.traced.in_avals, other)
        #: The positions of the abstract arguments.
        self.drawn = {
            k for k, (a, b) in enumerate(zip(*self._given, strict=True)) if a is None is b
        }
        self.usage = usage_of(reference.program.traced) if self.drawn else []

    def _layouts(self, reference: Built) -> set[int]:
        """Finds the arguments that have the same elements in another order for each mesh."""
        unequal = {
            position: (a, b)
            for position, (a, b) in enumerate(zip(*self._given, strict=True))
            if a is not None and b is not None and not _are_equal(a, b)
        }
        found = {k for k, both in unequal.items() if _are_equal(*map(_sorted, both))}
        if found:
            # An order that changes from call to call is a shuffle, and no layout.
            again = _concrete_arguments(reference.again())
            found = {k for k in found if _are_equal(again[k], unequal[k][1])}
        self.overruled = [self.names[position] for position in unequal if position not in found]
        return found

    def _require_equal_shapes(self, avals: Sequence[Any], other: str) -> None:
        for position, (aval, wanted) in enumerate(zip(avals, self._avals, strict=True)):
            if keys.form(aval)[0] != keys.form(wanted)[0] and position not in self._laid_out:
                shapes = f"{list(aval.shape)} on the mesh and {list(wanted.shape)} {other}"
                message = f"{self.names[position]} has the shape {shapes}. {_SAME_ARGUMENTS}"
                raise refusal(OP, "shapes", message)

    def generator(self, *streams: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, *streams])

    def attempts(self) -> Iterator[Arguments]:
        """Yields ever tamer arguments, for a reference that gives NaN or does not end."""
        tamer = [(0.1, False), (0.1, True)] if self.drawn else []
        for scale, is_positive in (1.0, False), *tamer:
            sharded = [
                self._drawn(k, scale, is_positive) if k in self.drawn else b if a is None else a
                for k, (a, b) in enumerate(zip(*self._given, strict=True))
            ]
            reference = [
                self._given[1][k] if k in self._laid_out else x for k, x in enumerate(sharded)
            ]
            yield Arguments(sharded, reference)

    def masks_of_ones(self, arguments: Arguments) -> list[str]:
        """Names the given masks that leave nothing out."""
        return [
            name
            for position, (name, array) in enumerate(
                zip(self.names, arguments.sharded, strict=True)
            )
            if position not in self.drawn and _is_mask(name, array.dtype) and array.size > 1
            if (array == 1).all()
        ]

    def describe_change(self, old: Arguments, new: Arguments) -> str:
        """Says how the drawn arguments were changed, so that the user can give such ones."""
        changed = [k for k in sorted(self.drawn) if old.sharded[k] is not new.sharded[k]]
        integers = {
            self.names[k]: x for k in changed if (x := new.sharded[k]).dtype.kind not in "fc"
        }
        parts = [
            f"{name} from {x.min()} to {x.max()}" if x.size > 1 else f"{name} = {x.item()}"
            for name, x in integers.items()
        ]
        if len(changed) > len(integers):
            parts.append("the drawn floats scaled up or down")
        return " and ".join(parts)

    def _drawn(self, position: int, scale: float, is_positive: bool) -> Array:
        aval, usage, random = self._avals[position], self.usage[position], self.generator(position)
        shape, dtype = keys.form(aval)
        if keys.is_key(aval.dtype):
            return random.integers(0, 2**32, shape, np.uint32)
        if _is_mask(self.names[position], dtype):
            return np.asarray(~uneven_share(random, shape, 0.25))
        if jnp.issubdtype(dtype, jnp.integer):
            return np.asarray(_integers(random, shape, int(jnp.iinfo(dtype).max), usage), dtype)
        values = scale * _floats(random, shape, usage, is_positive)
        if dtype.kind == "c":
            values = values + 1j * scale * _floats(random, shape, usage, is_positive)
        return np.asarray(values)


_SAME_ARGUMENTS = (
    "Both must take the same arguments, so give global shapes that do not follow the mesh"
)


def _require_equal_counts(sharded: int, reference: int, other: str) -> None:
    if sharded != reference:
        counts = f"{sharded} arrays on the mesh and {reference} {other}"
        raise refusal(OP, "shapes", f"args holds {counts}. {_SAME_ARGUMENTS}")


def _concrete_arguments(built: Built) -> list[Any]:
    """Returns each argument as a NumPy array, or None if it is abstract."""

    def concrete(value: Any) -> Array | None:
        if isinstance(value, jax.ShapeDtypeStruct | jax.core.ShapedArray):
            return None
        is_jax = isinstance(value, jax.Array | jax.Ref)
        return np.asarray(keys.plain(preparing.value_of(value) if is_jax else value))

    with built.program.mesh_context():
        return [concrete(value) for _, value in built.step.inputs]


def _are_equal(a: Array, b: Array) -> bool:
    b = b.astype(a.dtype, copy=False)
    return np.array_equal(a, b) or np.array_equal(a, b, equal_nan=True)


def _sorted(array: Array) -> Array:
    return np.sort(array.astype(np.float32) if array.dtype.kind == "V" else array, axis=None)


def _is_mask(name: str, dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "b" or "mask" in name.lower()


def uneven_share(random: np.random.Generator, shape: Sequence[int], share: float) -> Array:
    """Picks about this share of the elements, and ever more of them along each dimension.

    So the shards get different counts of padding. Independent draws often give two small shards the
    same count, and then a mean of means, or a count that is summed along a wrong axis, is right.
    """
    grids = np.indices(shape, sparse=True)
    ramps = [(2 * grid + 1) / size for grid, size in zip(grids, shape, strict=True) if size > 1]
    density = np.broadcast_to(share * (sum(ramps) / len(ramps) if ramps else 1), shape)
    picked_so_far = np.floor(random.random() + np.cumsum(density))
    return np.asarray(np.diff(picked_so_far, prepend=0), bool).reshape(shape)


def _integers(random: np.random.Generator, shape: Sequence[int], largest: int, usage: Usage) -> Any:
    if usage.rows and shape and shape[-1]:
        return random.multinomial(usage.rows, [1 / shape[-1]] * shape[-1], shape[:-1])
    if usage.limit:
        return random.integers(0, min(usage.limit, largest + 1), shape)
    # A lone integer is most often a count of steps, and Adam divides by zero at step 0.
    return random.integers(int(not shape or usage.is_positive), min(4, largest + 1), shape)


def _floats(
    random: np.random.Generator, shape: Sequence[int], usage: Usage, is_positive: bool
) -> Any:
    if not shape:
        return np.asarray(random.uniform(0.1, 0.3))
    size = _MOMENT if usage.is_running_average else max(usage.fan_in or 1, 1) ** -0.5
    if is_positive or (usage.is_positive and not usage.fan_in):
        return (random.random(shape, np.float32) + 0.5) * size**2
    return random.standard_normal(shape, np.float32) * size
