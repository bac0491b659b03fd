"""What a Pallas kernel has to do with other devices."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

from jax.extend.core import primitives

from xlaops._jaxpr import jaxprs


@dataclass(frozen=True)
class Kernel:
    """Axes here may also be those of the kernel's own grid or cores."""

    #: The axes along which it asks where it is.
    position_axes: frozenset[Hashable]
    #: The axes along which it copies or signals. None if it may do so along any.
    traffic_axes: frozenset[Hashable] | None


def read(equation: Any) -> Kernel:
    positions, traffic, is_anywhere = set[Hashable](), set[Hashable](), False
    blocks = getattr(equation.params.get("grid_mapping"), "block_mappings", ())
    bodies = [*jaxprs.bodies(equation.params), *(block.index_map_jaxpr for block in blocks)]
    for inner in _innermost_with_effects(bodies, set()):
        named = positions if inner.primitive is primitives.axis_index_p else traffic
        for effect in inner.effects:
            if (kind := type(effect).__name__) == "NamedAxisEffect":
                named.add(effect.name)
            is_anywhere |= kind == "CommsEffect"
        is_anywhere |= inner.primitive.name == "dma_start" and _names_no_axis(inner)
    return Kernel(frozenset(positions), None if is_anywhere else frozenset(traffic))


def _names_no_axis(copy: Any) -> bool:
    """A remote copy has an effect to show for it only if its target is a dict of positions."""
    *_, target = copy.params["tree"].unflatten(copy.invars)
    return target is not None and not isinstance(target, dict)


def _innermost_with_effects(bodies: list[Any], seen: set[int]) -> Iterator[Any]:
    for body in bodies:
        if id(body) not in seen:
            seen.add(id(body))
            for equation in jaxprs.opened(body)[0].eqns:
                if inner := jaxprs.bodies(equation.params):
                    yield from _innermost_with_effects(inner, seen)
                elif equation.effects:
                    yield equation
