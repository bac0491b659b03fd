"""Which results differ by more than rounding.

Nothing is fixed but a floor. Beyond it, the inputs are nudged by many times a rounding error, and
each element of a result may differ by as much as that moves it. So a deep model gets more room than
a shallow one, and a near tie or a division by nearly nothing gets it just where it is needed.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from xlaops._compare.run.programs import Array, Program

#: Of an element's size plus the result's typical size. Less than this needs no explaining.
FLOOR = 1e-5
#: 64 times float32's rounding, so a tie that rounding breaks is nearly always broken by it too.
_NUDGE = 2.0**-17
#: The program (0 for the reference), the seed, and the directions of the nudge. The program on the
#: mesh has its turn since it rounds in other places: one device may subtract a sum from itself.
_TRIALS = (
    (0, 0, (1,)),
    (0, 0, (-1,)),
    (1, 1, (1, -1)),
    (0, 2, (1,)),
    (0, 2, (-1,)),
    (1, 3, (1, -1)),
)
#: From this size on, an array's errors average out.
_MANY = 32
_JUMPS = frozenset(
    (
        *("top_k", "approx_top_k", "argmax", "argmin", "sort", "round", "sign", "floor", "ceil"),
        *("lt", "le", "gt", "ge", "eq"),
    )
)


@dataclass
class Difference:
    """A result that is further from the reference's than the floor."""

    position: int
    expected: Array
    #: For each element, the largest distance of any copy from the reference.
    gap: Array
    #: The mesh axes along which devices that should hold the same hold different values.
    unequal_copies: tuple[Hashable, ...]
    rtol: float = FLOOR
    #: For each element, the most that a nudge has moved it.
    movement: Array = field(default_factory=lambda: np.zeros((), np.float32))

    def unexplained(self) -> int:
        """How many elements are too far off."""
        if not _is_float(self.expected):
            return int(np.count_nonzero((self.gap > 0) & (self.movement == 0)))
        typical = _size(self.expected)
        room = 2 * self.movement + 8 * _mean(self.movement) + _floor(self.expected, self.rtol)
        count = int(np.count_nonzero(self.gap > room))
        # The room for one element is wide, since the largest of many is far from the mean.
        if self.gap.size >= _MANY and _size(self.gap) > 2 * (
            _size(self.movement) + self.rtol * typical
        ):
            return max(count, int(np.count_nonzero(self.gap > self.movement)))
        return count

    @property
    def error(self) -> float:
        """Relative to the reference, in the root mean square."""
        if np.isinf(self.gap).any() or not (size := _size(self.expected)):
            return np.inf
        return _size(self.gap) / size

    @property
    def is_plain(self) -> bool:
        """Whether it is so far beyond what the nudges do that more of them would be in vain."""
        is_telling = self.error > 1e-2 or self.gap.size >= _MANY
        return is_telling and _size(self.gap) > 4 * _size(self.movement) and self.error < np.inf

    @property
    def is_unsteady(self) -> bool:
        """Whether the nudges moved most of it so far that a fault would not show."""
        far = 0.1 * _size(self.expected) if _is_float(self.expected) else 0
        return bool(np.mean(self.movement > far) > 0.5) and _size(self.expected) > FLOOR


def _is_float(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.inexact))


def _finite(array: Array) -> Array:
    return array if (is_finite := np.isfinite(array)).all() else np.where(is_finite, array, 0)


def _size(array: Array) -> float:
    """The root mean square of the finite elements."""
    if array.dtype == np.float32 and 1e-30 < (squares := float(np.vdot(array, array))) < 1e30:
        return math.sqrt(squares / array.size)
    return (
        math.sqrt(np.mean(np.square(np.abs(_finite(array)), dtype=np.float64))) if array.size else 0
    )


def _mean(array: Array) -> float:
    return float(np.mean(_finite(array)))


def _floor(expected: Array, rtol: float) -> Any:
    return rtol * (np.abs(_finite(expected)) + _size(expected)) if _is_float(expected) else 0


def _distance(got: Array, expected: Array) -> Array:
    """Infinite where only `got` is NaN. Where the reference is, nothing is known."""
    if not (_is_float(got) or _is_float(expected)):
        return np.asarray(got != expected, np.float32)
    distance = np.asarray(np.abs(got - expected), np.float32)
    if (is_nan := np.isnan(distance)).any():
        distance = np.where(
            is_nan, np.where(np.isnan(got) & ~np.isnan(expected), np.inf, 0), distance
        )
    return distance


def unequal_copies(result: jax.Array, mesh: Mesh) -> tuple[Hashable, ...]:
    shards = {shard.device: shard for shard in result.addressable_shards}
    if len(shards) < mesh.size:
        return ()

    def differ(first: Any, other: Any) -> bool:
        if shards[first].index != shards[other].index:
            return False
        this, that = np.asarray(shards[first].data), np.asarray(shards[other].data)
        if np.array_equal(this, that):
            return False
        return bool((_distance(that, this) > _floor(this, FLOOR)).any())

    def lines(axis: int) -> Any:
        return np.moveaxis(mesh.devices, axis, -1).reshape(-1, mesh.devices.shape[axis])

    return tuple(
        name
        for axis, name in enumerate(mesh.axis_names)
        if any(differ(first, other) for first, *others in lines(axis) for other in others)
    )


def beyond_floor(
    results: Sequence[jax.Array], expected: Sequence[Array], mesh: Mesh, rtol: float | None
) -> list[Difference]:
    """Looks at every device's copy of each result that has the reference's shape."""
    found = []
    for position, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        if result.shape != wanted.shape:
            continue
        gap = np.zeros(wanted.shape, np.float32)
        for shard in result.addressable_shards:
            distance = _distance(np.asarray(shard.data), wanted[shard.index])
            gap[shard.index] = np.maximum(gap[shard.index], distance)
        allowed = FLOOR if rtol is None else rtol
        if gap.any() and (gap > _floor(wanted, allowed)).any():
            found.append(Difference(position, wanted, gap, unequal_copies(result, mesh), allowed))
    return found


def beyond_rounding(
    differences: Sequence[Difference],
    programs: tuple[Program, Program],
    arguments: Sequence[Array],
    tell: Callable[[str], None],
) -> list[Difference]:
    """Those that nudging does not explain. The reference comes first in `programs`."""
    types = [dtype for program in programs for _, dtype in program.rounding]
    nudge = max([_NUDGE, *(float(jnp.finfo(dtype).eps) for dtype in types)])
    # A tie is missed by one nudge in two, and by both ways of it about once in fifty.
    enough = 3 if any(map(_can_jump, programs[0].equations)) else 1
    left = {each.position: (each, each.unexplained()) for each in differences}
    for number, (side, seed, signs) in enumerate(_TRIALS, 1):
        if not left:
            break
        tell(f"measuring how errors grow, trial {number}")
        wrong, program = [each for each, _ in left.values()], programs[side]
        _measure(wrong, program, program.inputs(arguments), [nudge * x for x in signs], seed)
        counts = {each.position: each.unexplained() for each in wrong}
        is_settled = number >= enough and any(
            each.is_plain and counts[each.position] > 0.5 * left[each.position][1] for each in wrong
        )
        left = {k: (left[k][0], count) for k, count in counts.items() if count}
        if is_settled:
            break
    return [each for each, _ in left.values()]


def _can_jump(equation: Any) -> bool:
    return equation.primitive.name in _JUMPS and _is_float(equation.invars[0].aval)


def _measure(
    differences: Sequence[Difference],
    program: Program,
    inputs: list[Array],
    amounts: Sequence[float],
    seed: int,
) -> None:
    """How far one run is from the reference, or two runs from each other."""
    floats = [k for k, each in enumerate(inputs) if each.dtype in (np.float32, np.float64)]
    # Whole numbers are masks, positions and counts, unless there is nothing else.
    chosen = {k for k in floats if (inputs[k] != np.rint(inputs[k])).any()} or set(floats)

    def results(amount: float) -> list[Array]:
        nudged = [_nudged(x, amount, seed) if k in chosen else x for k, x in enumerate(inputs)]
        outputs = program.run(nudged)
        return [np.asarray(outputs[each.position]) for each in differences]

    runs = [*map(results, amounts), [each.expected for each in differences]]
    for each, this, that in zip(differences, *runs[:2], strict=True):
        each.movement = np.maximum(each.movement, _distance(this, that))


def _nudged(array: Array, by: float, seed: int) -> Array:
    """The nudge is a hash of the value, so that what is exactly equal stays so."""
    bits = array.astype(np.float32, copy=False).reshape(-1).view(np.uint32)
    mixed = (bits ^ (bits >> 15)) * np.uint32((0x9E3779B1 * (2 * seed + 1)) % 2**32)
    mixed ^= mixed >> 13
    mixed *= np.uint32(0x85EBCA6B)
    factors = mixed.view(np.int32).astype(array.dtype)
    factors *= by / 2**31
    factors += 1
    factors *= array.reshape(-1)
    return factors.reshape(array.shape)
