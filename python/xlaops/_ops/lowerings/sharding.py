"""XlaSharding: an `OpSharding` or one of JAX's shardings as a constraint."""

import math
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding
from numpy.typing import NDArray

from xlaops._native import refusal
from xlaops._ops.arguments.tensors import is_traced
from xlaops._ops.lowerings.registry import lowers
from xlaops._ops.types import Sizes

OP = "XlaSharding"


@lowers(OP)
def constrain(input: Array, sharding: SimpleNamespace, unspecified_dims: Sizes) -> Any:
    wanted = sharding.source
    if wanted is None or (isinstance(wanted, str | bytes | bytearray) and not wanted):
        return input
    try:
        if not isinstance(wanted, Sharding | PartitionSpec):
            wanted = _from_message(sharding, input.ndim)
        if is_traced(input):
            free = _replaced(wanted, unspecified_dims, PartitionSpec.UNCONSTRAINED, input.ndim)
            return lax.with_sharding_constraint(input, free)
        return jax.device_put(input, _replaced(wanted, unspecified_dims, None, input.ndim))
    except (ValueError, RuntimeError, KeyError) as error:
        if hasattr(error, "constraint"):
            raise
        message = f"sharding does not fit input of shape {input.shape} here: {error}"
        raise refusal(OP, "sharding_fits", message) from error


def _replaced(wanted: Any, dimensions: Sizes, entry: object, rank: int) -> Any:
    if not dimensions:
        return wanted
    if isinstance(wanted, NamedSharding):
        return wanted.update(spec=_replaced(wanted.spec, dimensions, entry, rank))
    if not isinstance(wanted, PartitionSpec):
        raise ValueError(f"a {type(wanted).__name__} cannot leave dimensions unspecified")
    entries = [*wanted, *[None] * (rank - len(wanted))]
    return PartitionSpec(*(entry if d in dimensions else own for d, own in enumerate(entries)))


def _from_message(message: SimpleNamespace, rank: int) -> Any:
    devices = np.array(jax.devices())
    if message.type == "REPLICATED":
        has_mesh = not jax.sharding.get_abstract_mesh().empty
        return PartitionSpec() if has_mesh else NamedSharding(Mesh(devices, "all"), PartitionSpec())
    tiles = message.tile_assignment_dimensions
    if (count := math.prod(tiles)) > len(devices):
        raise refusal(OP, "sharding_fits", f"sharding needs {count} devices, not {len(devices)}")
    ids = np.array(message.tile_assignment_devices)
    if message.iota_reshape_dims:
        ids = (
            np.arange(count)
            .reshape(message.iota_reshape_dims)
            .transpose(message.iota_transpose_perm)
        )
    ids = ids.reshape(tiles)
    # All arrays of a computation need their devices in one order, so keep it where that can be.
    axes = sorted(_even_axes(ids), key=lambda axis: -axis[2])
    sizes, names = [size for _, size, _ in axes], [f"stride{stride}" for _, _, stride in axes]
    by_tile = sorted(range(len(axes)), key=lambda index: axes[index][0])
    if np.array_equal(np.arange(count).reshape(sizes).transpose(by_tile).ravel(), ids.ravel()):
        mesh = Mesh(devices[:count].reshape(sizes or 1), names or ["all"])
        spec = [tuple(names[i] for i in by_tile if axes[i][0][0] == d) for d in range(rank)]
        return NamedSharding(mesh, PartitionSpec(*(entry or None for entry in spec)))
    names = [f"tile{d}" for d in range(len(tiles))]
    return NamedSharding(Mesh(devices[ids], names), PartitionSpec(*names[:rank]))


def _even_axes(ids: NDArray[Any]) -> Iterator[tuple[tuple[int, int], int, int]]:
    """Cuts each dimension into axes of even steps: their place in `ids`, size and stride."""
    for d in range(ids.ndim):
        line, place = np.moveaxis(ids, d, -1).reshape(-1, ids.shape[d])[0], 0
        while len(line) > 1:
            steps = np.diff(line)
            run = 1 + int(np.argmax(np.append(steps != steps[0], True)))
            size = run if len(line) % run == 0 else len(line)
            yield (d, place), size, int(steps[0])
            line, place = line[::size], place - 1
