"""Reads what a Pallas kernel has to do with other devices: traffic, positions and random seeds."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from jax.extend.core import Jaxpr, JaxprEqn, Var, primitives

from xlaops._jaxpr import jaxprs, walk
from xlaops._jaxpr.primitives import CALLS, DRAWS, Family

#: The TPU's own generator draws from the state that the last `prng_seed` left.
_SEEDS, _STATEFUL_DRAWS = Family("prng_seed"), Family("prng_random_bits")


class KernelDraw(NamedTuple):
    """A random draw inside a kernel, with what its seed is computed from."""

    #: The equations that lead from the kernel's body down to the draw.
    path: tuple[JaxprEqn, ...]
    #: The positions of some operands of the kernel.
    operands: frozenset[int]
    #: The axes whose `axis_index` goes into it.
    axes: frozenset[Hashable]


@dataclass(frozen=True)
class Kernel:
    """Axes here may also be those of the kernel's own grid or cores."""

    #: The axes whose `axis_index` it reads.
    position_axes: frozenset[Hashable]
    #: The axes along which it copies or signals. None if it may do so along any.
    traffic_axes: frozenset[Hashable] | None
    draws: tuple[KernelDraw, ...]


def read(equation: JaxprEqn) -> Kernel:
    positions, traffic, is_anywhere, has_draws = set[Hashable](), set[Hashable](), False, False
    grid = equation.params.get("grid_mapping")
    index_maps = [block.index_map_jaxpr for block in getattr(grid, "block_mappings", ())]
    for body in *walk.bodies(equation), *index_maps:
        for inner in walk.equations(body):
            has_draws |= inner.primitive in DRAWS or inner.primitive in _STATEFUL_DRAWS
            if inner.effects and not jaxprs.bodies(inner.params):
                is_position = inner.primitive is primitives.axis_index_p
                (positions if is_position else traffic).update(jaxprs.axes_of_effects(inner))
                is_anywhere |= _may_reach_any_device(inner)
    draws = tuple(_draws(equation)) if has_draws and grid else ()
    return Kernel(frozenset(positions), None if is_anywhere else frozenset(traffic), draws)


def _may_reach_any_device(equation: JaxprEqn) -> bool:
    if equation.primitive.name == "dma_start":
        # A remote copy names its axes in an effect only if its target is a dict of positions.
        *_, target = equation.params["tree"].unflatten(equation.invars)
        if target is not None and not isinstance(target, dict):
            return True
    return any(type(effect).__name__ == "CommsEffect" for effect in equation.effects)


#: What a value is computed from: the positions of operands, and a 1-tuple for each axis.
_Sources = frozenset[Any]


def _draws(kernel: JaxprEqn) -> Iterator[KernelDraw]:
    """Follows each value of the kernel from the operands that it is computed from."""
    found: list[tuple[tuple[JaxprEqn, ...], _Sources]] = []
    seeded: set[Any] = set()

    def follow(body: Jaxpr, inputs: Sequence[_Sources], path: tuple[JaxprEqn, ...]) -> _Sources:
        """Returns the sources of all that the body returns or writes."""
        sources = dict(zip(body.invars, inputs, strict=False))
        written: _Sources = frozenset()

        def of(atom: Any) -> _Sources:
            return sources.get(atom, frozenset()) if isinstance(atom, Var) else frozenset()

        for equation in body.eqns:
            operands = list(map(of, equation.invars))
            used = frozenset((axis,) for axis in jaxprs.axes_of_effects(equation)).union(*operands)
            if equation.primitive in _SEEDS:
                seeded.update(used)
            elif equation.primitive in DRAWS or equation.primitive in _STATEFUL_DRAWS:
                found.append(((*path, equation), used))
            for inner in walk.bodies(equation):
                # The operands of a branch or a loop come last. Anything else gets all of them.
                count = len(inner.invars)
                is_aligned = equation.primitive in _ALIGNED and count <= len(operands)
                given = operands[len(operands) - count :] if is_aligned else [used] * count
                used |= follow(inner, given, (*path, equation))
            sources.update(dict.fromkeys(equation.outvars, used))
            if equation.effects and equation.primitive is not primitives.get_p:
                references = [x for x in equation.invars if jaxprs.is_reference(x.aval)]
                sources.update(dict.fromkeys(references, used))  # type: ignore[arg-type]
                written |= used
        return written.union(*map(of, body.outvars))

    # The body takes a reference to each operand but the grid's bounds, and then to its results.
    positions = range(kernel.params["grid_mapping"].num_dynamic_grid_bounds, len(kernel.invars))
    follow(walk.bodies(kernel)[0], [frozenset([position]) for position in positions], ())
    for path, used in found:
        every = used | seeded
        operands = frozenset(source for source in every if isinstance(source, int))
        yield KernelDraw(path, operands, frozenset(axis for (axis,) in every - operands))


_ALIGNED = CALLS | Family(primitives.cond_p, primitives.scan_p)
