"""An array that has a type, a sharding and a place in memory, but no data.

It is a tracer, so JAX hands every operation on it to the trace in `eager`, and a later trace takes
it for a constant. It answers questions as a real array would. It never makes up contents.
"""

import collections
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.layout import Format
from jax.sharding import NamedSharding

from xlaops._fake_devices import shardings, values, watching
from xlaops._fake_devices.allocations import LEDGER, Allocation
from xlaops._fake_devices.devices import is_fake
from xlaops._fake_devices.on_cpu import MAX_BYTES
from xlaops._fake_devices.values import Value
from xlaops._jax import current_mesh

#: A check of all elements passes, and a search for a bad one finds none.
_TRUE_AS_PLACEHOLDER = ("reduce_and", "is_finite")


class NoValueError(jax.errors.JAXTypeError):
    """The program asked for the contents of an array that has none."""

    def __init__(self, message: str) -> None:
        # JAX's own constructor adds a link to a page that does not know this error.
        TypeError.__init__(self, message)


class _Shard(NamedTuple):
    device: Any
    index: Any
    replica_id: int
    data: "Unallocated"


class Unallocated(jax.core.Tracer):  # type: ignore[type-arg]
    __slots__ = ("allocation", "placement", "recipe")

    def __init__(
        self,
        trace: Any,
        aval: Any,
        placement: NamedSharding | None,
        allocation: Allocation,
        recipe: Value | None,
    ) -> None:
        super().__init__(trace, aval)
        #: None if the array is not committed to any devices.
        self.placement = placement
        self.allocation = allocation
        #: How to compute the contents, if that is known.
        self.recipe = recipe

    @property
    def sharding(self) -> Any:
        if self.placement and not shardings.is_lone(self.placement.mesh):
            return self.placement
        if not self.placement and not (mesh := current_mesh.concrete()).empty:
            return NamedSharding(mesh, jax.P())
        home = self.placement.mesh if self.placement else self.allocation.mesh
        device = home.devices.flat[0] if home else jax.devices("cpu")[0]
        return jax.sharding.make_single_device_sharding(device)

    @property
    def device(self) -> Any:
        return self.sharding if len(devices := self.devices()) > 1 else devices.pop()

    @property
    def committed(self) -> bool:
        return self.placement is not None

    @property
    def format(self) -> Format:
        return Format(None, self.sharding)

    @property
    def is_fully_addressable(self) -> bool:
        return not self.placement or bool(self.placement.is_fully_addressable)

    @property
    def is_fully_replicated(self) -> bool:
        return not self.placement or bool(self.placement.is_fully_replicated)

    @property
    def global_shards(self) -> list[_Shard]:
        copies: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)
        places = self.sharding.devices_indices_map(self.shape).items()
        local = self.sharding.addressable_devices
        return [
            _Shard(device, at, next(copies[str(at)]), self._shard(device, at))
            if device in local
            else _Shard(device, at, next(copies[str(at)]), None)  # type: ignore[arg-type]
            for device, at in places
        ]

    @property
    def addressable_shards(self) -> list[_Shard]:
        return [shard for shard in self.global_shards if shard.data is not None]

    def addressable_data(self, index: int) -> "Unallocated":
        places = self.sharding.addressable_devices_indices_map(self.shape)
        return self._shard(*list(places.items())[index])

    def _shard(self, device: Any, index: tuple[slice, ...]) -> "Unallocated":
        aval = jax.core.ShapedArray(self.sharding.shard_shape(self.shape), self.dtype)
        recipe = self.recipe
        if aval.shape != self.shape:
            starts = tuple(part.start or 0 for part in index)
            limits = tuple(start + size for start, size in zip(starts, aval.shape, strict=True))
            params = {"start_indices": starts, "limit_indices": limits, "strides": None}
            (recipe,) = values.of_primitive(jax.lax.slice_p, params, [recipe], [aval])
        return Unallocated(self._trace, aval, shardings.on_device(device), self.allocation, recipe)

    def devices(self) -> set[Any]:
        return set(self.sharding.device_set)

    def on_device_size_in_bytes(self) -> int:
        return shardings.shard_bytes(self.aval, self.placement) * len(self.devices())

    def block_until_ready(self) -> "Unallocated":
        return self

    def is_ready(self) -> bool:
        return True

    def delete(self) -> None:
        self.allocation.free()

    def is_deleted(self) -> bool:
        return self.allocation.is_freed

    def require_alive(self) -> None:
        if self.is_deleted():
            raise RuntimeError(f"Array has been deleted with shape={self.aval.str_short()}.")

    def copy_to_host_async(self) -> None:
        """There is nothing to copy."""

    def known_contents(self) -> Any:
        """Returns the true contents as a real array, or None."""
        # Weights are not handed out even where they are cheap, since the next line may save them.
        is_weight = self.committed and jnp.issubdtype(self.dtype, jnp.inexact)
        if is_weight and shardings.byte_count(self.aval) > MAX_BYTES:
            return None
        return values.computed(self.recipe)

    def require_local(self) -> None:
        """Raises what JAX does if this process cannot fetch the array."""
        self.require_alive()
        if shardings.is_split_among_hosts(self.placement, self.ndim):
            raise RuntimeError(
                "Fetching value for `jax.Array` that spans non-addressable (non process local) "
                f"devices is not possible. This {self.aval.str_short()} is sharded as "
                f"{self.sharding.spec} over {shardings.process_count(self.sharding.mesh)} hosts. "
                "Use multihost_utils.process_allgather, or read its addressable_shards"
            )

    def fetched(self) -> Any:
        """Returns the contents as a real array. A script may get a placeholder for a scalar."""
        self.require_local()
        if (contents := self.known_contents()) is not None:
            return contents
        watcher = watching.current()
        if (
            not watcher.is_script
            or self.size != 1
            or jnp.issubdtype(self.dtype, jax.dtypes.extended)
        ):
            # The script may catch the error and go on.
            watcher.left_out("the contents of an array, which could not be read")
            raise NoValueError(
                f"the contents of a {self.aval.str_short()} were read{self._origin_msg()}"
            )
        # A norm may be divided by, and a counter should let the loop start.
        is_one = jnp.issubdtype(self.dtype, jnp.inexact) or (
            self.dtype == bool and values.last_primitive(self.recipe) in _TRUE_AS_PLACEHOLDER
        )
        placeholder = np.full(self.shape, is_one, self.dtype)
        watcher.left_out(
            f"the value of a scalar, which read as the placeholder {placeholder.item()}"
        )
        return placeholder

    def to_concrete_value(self) -> Any:
        """JAX asks this of many operands, so only what may be a size or an index answers."""
        is_index = isinstance(self.aval, jax.core.ShapedArray) and not self.shape
        return (
            self.known_contents() if is_index and jnp.issubdtype(self.dtype, jnp.integer) else None
        )

    def __array__(self, dtype: Any = None, context: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.fetched(), dtype)

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __int__(self) -> int:
        return int(np.asarray(self))

    def __index__(self) -> int:
        if self.shape or not jnp.issubdtype(self.dtype, jnp.integer):
            raise TypeError("Only integer scalar arrays can be converted to a scalar index.")
        return int(self)

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __complex__(self) -> complex:
        return complex(np.asarray(self))

    def __reduce__(self) -> Any:
        return jnp.asarray, (np.asarray(self),)

    def item(self, *index: int) -> Any:
        return np.asarray(self).item(*index)

    def tolist(self) -> Any:
        return np.asarray(self).tolist()

    def tobytes(self, order: Any = "C") -> bytes:
        return np.asarray(self).tobytes(order)

    def __format__(self, spec: str) -> str:
        """A scalar that is not known prints as its type, whatever the format."""
        contents = None if self.shape else self.known_contents()
        return repr(self) if contents is None else format(contents, spec)

    def __str__(self) -> str:
        return format(self)

    def _origin_msg(self) -> str:
        return (
            f", but xlaops allocates no array of more than {MAX_BYTES >> 20} MiB, and none on fake "
            f"devices. {watching.current().advice}"
        )


def allocation_for(aval: Any, sharding: NamedSharding | None) -> Allocation:
    """Only the memory of fake devices is counted for each device. None stands for the host's."""
    is_counted = sharding and is_fake(sharding.mesh) and not shardings.is_in_host_memory(sharding)
    mesh: Any = sharding.mesh if sharding and is_counted else None
    shape = (
        sharding.shard_shape(aval.shape) if sharding and mesh and hasattr(aval, "shape") else None
    )
    name = f"{getattr(aval, 'dtype', aval)}[{','.join(map(str, shape or ()))}]"
    return Allocation(name, shardings.byte_count(aval), shardings.byte_count(aval, shape), mesh)


def struct_of(array: Any) -> jax.ShapeDtypeStruct:
    """Describes any operand. A real array names its devices only if they are a mesh."""
    aval: Any = jax.typeof(array)
    sharding = (
        array.placement if isinstance(array, Unallocated) else getattr(array, "sharding", None)
    )
    return jax.ShapeDtypeStruct(
        aval.shape,
        aval.dtype,
        sharding=sharding
        if isinstance(sharding, NamedSharding) and not sharding.mesh.empty
        else None,
        weak_type=aval.weak_type,
        is_ref=isinstance(aval, jax.ref.AbstractRef),
    )


def described(tree: Any) -> Any:
    """Replaces each `Unallocated` in a pytree with a `jax.ShapeDtypeStruct`."""
    if not any(isinstance(leaf, Unallocated) for leaf in jax.tree.leaves(tree)):
        return tree
    return jax.tree.map(lambda x: struct_of(x) if isinstance(x, Unallocated) else x, tree)


def bytes_alive() -> int:
    """Counts the bytes that the arrays still in use would take."""
    return LEDGER.total
