"""Measures whether rounding explains a difference that is above the floor.

That happens at a tie, in a sum that cancels to nothing, in a program that is float64 already, and
after an equation that could not be widened. All that rounds is perturbed by a little more than it
rounds, and an element may then be off by about as much as that moves it.
"""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jax.extend.core import primitives as p

from xlaops._compare.run import widening
from xlaops._compare.run.differences import Difference, distance
from xlaops._compare.run.execution import Executable
from xlaops._compare.run.programs import Array, Program
from xlaops._jaxpr import jaxprs
from xlaops._jaxpr.primitives import COMPARISONS, Family

#: 256 times float64's rounding, so a tie that rounding breaks is broken by this too.
_NUDGE = 2.0**-44
#: The program (0 for the sharded one), the seed, and the direction of each perturbed run. Both
#: programs take turns, since they round in different places.
_TRIALS = [(side, seed, sign) for seed in range(12) for side in (0, 1) for sign in (1, -1)]
#: They stop once this many in a row have explained no further element.
_FRUITLESS = 8
#: A difference this many times larger than what a perturbation does needs no more of them.
_PLAIN = 1e5
#: Their result can jump when an operand changes by next to nothing.
_JUMPS = COMPARISONS | Family(
    *(p.top_k_p, p.approx_top_k_p, p.argmax_p, p.argmin_p, p.sort_p, "xlaops_sort"),
    *(p.round_p, p.floor_p, p.ceil_p, p.sign_p, p.rem_p),
)


class Verdict(NamedTuple):
    wrong: list[Difference]
    #: Those that rounding explains.
    explained: list[Difference]


class Tolerance:
    """It keeps what it compiles, for further sets of arguments."""

    def __init__(self, executables: Sequence[Executable]) -> None:
        """The sharded program comes first."""
        first, second = (executable.program for executable in executables)
        self._executables = list(map(_perturbed, executables, (second, first)))

    def judge(
        self,
        differences: Sequence[Difference],
        arguments: Sequence[Sequence[Array]],
        report_progress: Callable[[str], None],
    ) -> Verdict:
        certain = [difference for difference in differences if difference.has_nan]
        doubtful = [(x, np.zeros(len(x.gaps))) for x in differences if not x.has_nan]
        explained, fewest, last_gain = [], sum(len(x.gaps) for x, _ in doubtful), 0
        # A tie is broken by one of the two directions.
        enough = 2 if _can_jump(self._executables[0].program) else 1
        for number, (side, seed, sign) in enumerate(_TRIALS, 1):
            if not doubtful or number > last_gain + _FRUITLESS:
                break
            report_progress(f"measuring what rounding does, run {number}")
            self._measure(doubtful, side, arguments[side], seed, sign)
            counts = [_unexplained(*pair) for pair in doubtful]
            if sum(counts) < fewest:
                fewest, last_gain = sum(counts), number
            explained += [x for (x, _), count in zip(doubtful, counts, strict=True) if not count]
            doubtful = list(itertools.compress(doubtful, counts))
            plain = [x for x, movement in doubtful if 0 < _PLAIN * movement.sum() < x.gaps.sum()]
            if plain and number >= enough:
                # The verdict is settled, and what is still in doubt is taken to share the cause.
                doubtful = [(x, m) for x, m in doubtful if 100 * m.sum() < x.gaps.sum()]
                break
        wrong = [*certain, *(difference for difference, _ in doubtful)]
        return Verdict(sorted(wrong, key=lambda difference: difference.position), explained)

    def _measure(
        self,
        doubtful: Sequence[tuple[Difference, Array]],
        side: int,
        arguments: Sequence[Array],
        seed: int,
        sign: int,
    ) -> None:
        """Raises each element's movement to how far one perturbed run moves it."""
        executable = self._executables[side]
        inputs = executable.program.inputs(arguments)
        floats = [k for k, array in enumerate(inputs) if array.dtype.kind in "fc"]
        # Whole numbers are masks, positions and counts, unless there is nothing else.
        for k in [k for k in floats if not _is_whole(inputs[k])] or floats:
            inputs[k] = _nudged(inputs[k], sign * _NUDGE, seed)
        results = executable.run(inputs).results
        for difference, movement in doubtful:
            moved = np.asarray(results[difference.position]).reshape(-1)[difference.places[side]]
            gaps = distance(moved, difference.values[side])
            np.maximum(movement, np.where(np.isfinite(gaps), gaps, 0), out=movement)


def _unexplained(difference: Difference, movement: Array) -> int:
    # A float may not have moved by chance, so it also gets the room of its neighbours.
    shared = 8 * movement.mean() if difference.values[1].dtype.kind in "fc" else 0
    return int(np.count_nonzero(difference.gaps > 2 * movement + shared))


def _perturbed(executable: Executable, other: Program) -> Executable:
    """Compiles another program only if something in it rounds to less than float64.

    A constant such as `1 / 24` was rounded while tracing, which matters if the other lacks it.
    """
    program, shared = executable.program, other.widened.rounded_constants
    if (
        not program.widened.still_rounding
        and np.isin(program.widened.rounded_constants, shared).all()
    ):
        return executable
    rounding = dataclasses.replace(program.rounding, perturbs_all_but=shared)
    perturbed = Executable(dataclasses.replace(program, rounding=rounding))
    perturbed.loop_limit = executable.loop_limit
    return perturbed


def _can_jump(program: Program) -> bool:
    return any(
        jaxprs.type_of(equation.invars[0]).dtype == np.float64
        and (equation.primitive in _JUMPS or jaxprs.type_of(equation.outvars[0]).dtype.kind in "iu")
        for equation in program.equations
        if equation.primitive in _JUMPS or equation.primitive is p.convert_element_type_p
    )


def _is_whole(array: Array) -> bool:
    start = array.reshape(-1)[:64]
    return bool((start == np.rint(start)).all() and (array == np.rint(array)).all())


def _nudged(array: Array, by: float, seed: int) -> Array:
    """The change is a hash of the value, so that elements which are equal stay so."""
    nudged = np.array(array, order="C")
    values = nudged.reshape(-1).view(np.float64)
    for start in range(0, len(values), 1 << 15):
        part = values[start : start + (1 << 15)]
        part *= 1 + by * widening.noise(np.abs(part).view(np.uint64) + np.uint64(seed))
    return nudged
