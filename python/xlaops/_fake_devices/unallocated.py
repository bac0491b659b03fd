"""Runs eager JAX code without allocating its large arrays, or any that go on stand-in devices.

`jax.eval_shape` would do that too, but it loses shardings and the values of small arrays, and what
the code keeps in closures and caches is useless afterwards. So this is a trace that evaluates what
is small, and gives an `Unallocated` for the rest. A later trace takes one for a constant.
"""

import collections
import itertools
import math
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental.layout import Format
from jax.extend import core
from jax.extend.core.primitives import jit_p
from jax.sharding import Mesh, NamedSharding

from xlaops._fake_devices.devices import is_fake
from xlaops._jax import current_mesh
from xlaops._jaxpr import jaxprs

MAX_BYTES = 1 << 20
ADVICE = (
    "Make the weights under jax.eval_shape, and pass "
    "jax.ShapeDtypeStruct(shape, dtype, sharding=...) for each."
)
#: JAX exports none of these. The last two have bodies that need their own devices.
_PLACING = ("device_put", "sharding_constraint")
_NEVER_RUN = ("shard_map", "pallas_call")
_SHARDING_PARAMETERS = ("sharding", "out_sharding", "dst_sharding")


class Usage:
    """The bytes that the arrays would take."""

    now = peak = 0

    def add(self, count: int) -> None:
        self.now += count
        self.peak = max(self.peak, self.now)


USAGE = Usage()


class _Shard(NamedTuple):
    device: Any
    index: Any
    replica_id: int
    data: "Unallocated"


class Unallocated(jax.core.Tracer):  # type: ignore[type-arg]
    __slots__ = ("placement",)

    def __init__(self, aval: Any, placement: NamedSharding | None = None) -> None:
        super().__init__(_TRACE, aval)
        own = getattr(aval, "sharding", None)
        if placement is None and own is not None and own.mesh.explicit_axes:
            placement = own
        #: None if the compiler would choose.
        self.placement = placement and _on_devices(placement)
        USAGE.add(count := _bytes(aval))
        weakref.finalize(self, USAGE.add, -count)

    @property
    def sharding(self) -> Any:
        if (mesh := current_mesh.concrete()).empty and not self.placement:
            mesh = Mesh(jax.devices()[:1], "one")
        return self.placement or NamedSharding(mesh, jax.P())

    @property
    def device(self) -> Any:
        return self.sharding

    @property
    def committed(self) -> bool:
        return self.placement is not None

    @property
    def format(self) -> Format:
        return Format(None, self.sharding)

    @property
    def is_fully_addressable(self) -> bool:
        return True

    @property
    def is_fully_replicated(self) -> bool:
        return bool(self.sharding.is_fully_replicated)

    @property
    def addressable_shards(self) -> list["_Shard"]:
        data = self.addressable_data(0)
        copies: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)
        places = self.sharding.devices_indices_map(self.shape).items()
        return [_Shard(device, at, next(copies[str(at)]), data) for device, at in places]

    global_shards = addressable_shards

    def addressable_data(self, index: int) -> "Unallocated":
        return Unallocated(jax.core.ShapedArray(self.sharding.shard_shape(self.shape), self.dtype))

    def devices(self) -> set[Any]:
        return set(self.sharding.device_set)

    def on_device_size_in_bytes(self) -> int:
        return _bytes(self.addressable_data(0).aval) * len(self.devices())

    def block_until_ready(self) -> "Unallocated":
        return self

    def delete(self) -> None:
        """There is nothing to free."""

    def is_deleted(self) -> bool:
        return False

    def copy_to_host_async(self) -> None:
        """There is nothing to copy."""

    def __format__(self, spec: str) -> str:
        """A log of a loss or a norm changes no program."""
        return repr(self)

    def _origin_msg(self) -> str:
        return (
            f"\nIt has no value, since xlaops allocates no array of more than {MAX_BYTES >> 20} "
            f"MiB, and none on devices that are not there. {ADVICE}"
        )


def _on_devices(sharding: NamedSharding) -> NamedSharding:
    """An abstract mesh gets the current one's devices, as it would for a result of JAX's own."""
    wanted, current = sharding.mesh, current_mesh.concrete()
    if isinstance(wanted, Mesh) or wanted.size != current.size or current.empty:
        return sharding
    devices = current.devices.reshape(wanted.axis_sizes)
    return sharding.update(mesh=Mesh(devices, wanted.axis_names, wanted.axis_types))


def _is_real(mesh: Any) -> bool:
    return isinstance(mesh, Mesh) and not mesh.empty and not is_fake(mesh)


def described(tree: Any) -> Any:
    """With a `jax.ShapeDtypeStruct` for each `Unallocated`."""

    def struct(x: Any) -> Any:
        if not isinstance(x, Unallocated):
            return x
        return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.placement, weak_type=x.weak_type)

    has_any = any(isinstance(leaf, Unallocated) for leaf in jax.tree.leaves(tree))
    return jax.tree.map(struct, tree) if has_any else tree


def bytes_alive() -> int:
    """What the arrays that are still in use would take."""
    return USAGE.now


def _bytes(aval: Any) -> int:
    is_array = isinstance(aval, jax.core.ShapedArray)
    return int(math.prod(aval.shape) * aval.dtype.itemsize) if is_array else 0


def _targets(primitive: Any, parameters: dict[str, Any]) -> list[NamedSharding | None]:
    """Where an equation is told to put each of its results. It may say nothing of the last ones."""
    if primitive.name == "device_put":
        wanted = [getattr(each, "sharding", each) for each in parameters["devices"]]
    else:
        wanted = [parameters[name] for name in _SHARDING_PARAMETERS if name in parameters]
    is_told = primitive.name in _PLACING
    return [
        each
        if isinstance(each, NamedSharding) and (is_told or any(jaxprs.partitions(each.spec)))
        else None
        for each in wanted
    ]


def _can_run(primitive: Any, parameters: dict[str, Any], results: Sequence[Any]) -> bool:
    if primitive.name in _NEVER_RUN or any(_bytes(aval) > MAX_BYTES for aval in results):
        return False
    for target in filter(None, _targets(primitive, parameters)):
        if not _is_real(_on_devices(target).mesh):
            return False
    inside = [each for body in jaxprs.bodies(parameters) for each in jaxprs.opened(body)[0].eqns]
    # The types in a body name explicit axes, and JAX then wants all their devices.
    is_typed = inside and jax.sharding.get_abstract_mesh().explicit_axes
    if is_typed and not _is_real(current_mesh.concrete()):
        return False
    return all(_can_run(e.primitive, e.params, [var.aval for var in e.outvars]) for e in inside)


class _Trace(jax.core.Trace):
    def stage_value(self, val: Any) -> Any:
        if isinstance(val, jax.Array):
            return val
        if _bytes(aval := jax.typeof(val)) > MAX_BYTES:
            return Unallocated(aval)
        with _on_real_devices():
            return core.find_top_trace(()).stage_value(val)

    def process_primitive(self, primitive: Any, args: Any, params: Any, /) -> Any:
        if primitive is jit_p:
            return self._inlined(args, params)
        if primitive.name == "platform_index":
            return _platform_index(params["platforms"])
        avals, _ = primitive.abstract_eval(*map(jax.typeof, args), **params)
        avals = avals if primitive.multiple_results else [avals]
        absent = [x for x in args if isinstance(x, jax.core.Tracer)]
        with core.set_current_trace(self):
            if not absent and _can_run(primitive, params, avals):
                return _evaluated(primitive, args, params)
            targets = dict(enumerate(_targets(primitive, params)))
            results = [
                Unallocated(aval, targets.get(k) or _inherited(aval, absent))
                for k, aval in enumerate(avals)
            ]
        return results if primitive.multiple_results else results[0]

    def _inlined(self, args: Any, params: Any) -> list[Any]:
        with core.set_current_trace(self):
            results = core.jaxpr_as_fun(params["jaxpr"])(*args)
            return [
                jax.device_put(x, target) if isinstance(target, NamedSharding) else x
                for x, target in zip(results, params["out_shardings"], strict=True)
            ]

    def process_shard_map(self, primitive: Any, fun: Any, args: Any, **params: Any) -> Any:
        trees = []

        def staged() -> list[Any]:
            with core.take_current_trace() as trace:
                trees.append(trace.process_shard_map(primitive, fun, args, **params))
            return list(trees[0])

        with core.set_current_trace(self):
            closed = jax.make_jaxpr(staged)()
            places = zip(closed.out_avals, closed.eqns[-1].params["out_specs"], strict=True)
            mesh = params["mesh"]
            results = [Unallocated(aval, NamedSharding(mesh, spec)) for aval, spec in places]
        return trees[0].update(results)

    def _called(self, fun: Any, args: Any) -> Any:
        with core.set_current_trace(self):
            return fun.call_wrapped(*args)

    def process_call(self, primitive: Any, fun: Any, args: Any, params: Any, /) -> Any:
        return self._called(fun, args)

    def process_custom_jvp_call(self, primitive: Any, fun: Any, *rest: Any, **_: Any) -> Any:
        return self._called(fun, rest[-1])

    process_custom_vjp_call = process_custom_jvp_call


def _platform_index(platforms: Sequence[Sequence[str] | None]) -> Any:
    """The branch of `lax.platform_dependent` for the devices that the program sees."""
    platform = jax.default_backend()
    for index, names in enumerate(platforms):
        if names is None or platform in names:
            return np.int32(index)
    raise NotImplementedError(f"lax.platform_dependent has no branch for {platform}")


def _inherited(aval: Any, operands: Sequence[Any]) -> NamedSharding | None:
    """On automatic axes, a result is taken to be sharded like an operand of its shape."""
    if not isinstance(aval, jax.core.ShapedArray) or aval.sharding.mesh.explicit_axes:
        return None
    alike = (x.placement for x in operands if isinstance(x, Unallocated) and x.shape == aval.shape)
    return next(filter(None, alike), None)


def _evaluated(primitive: Any, args: Any, params: dict[str, Any]) -> Any:
    if not _is_real(current_mesh.concrete()) and not any(_targets(primitive, params)):
        # What follows names the current mesh, but cuts nothing.
        if primitive.name == "reshard":
            return args[0]
        params = {k: None if k in _SHARDING_PARAMETERS else v for k, v in params.items()}
        args = list(map(_on_no_mesh, args))
    with _on_real_devices():
        return primitive.bind(*args, **params)


def _on_no_mesh(x: Any) -> Any:
    """A literal of an inlined function names the mesh in its type."""
    aval: Any = jax.typeof(x)
    if isinstance(x, jax.Array) or not isinstance(aval, jax.core.ShapedArray):
        return x
    plain = np.asarray(x, aval.dtype)
    is_pythons = aval.weak_type and not aval.shape and jax.typeof(plain.item()).dtype == aval.dtype
    return plain.item() if is_pythons else plain


@contextmanager
def _on_real_devices() -> Iterator[None]:
    is_real = _is_real(current_mesh.concrete())
    with jax.core.eval_context(), nullcontext() if is_real else current_mesh.left():
        yield


#: One for the process, since flax refuses to change an object under another trace than its maker's.
_TRACE = _Trace()  # type: ignore[no-untyped-call]


def is_outermost() -> bool:
    """Whether the code that is running would be eager without `tracing`."""
    return core.find_top_trace(()) is _TRACE


def tracing() -> Any:
    """A context manager. Use `patches.allocating_little`, which adds what no trace is shown."""
    return core.set_current_trace(_TRACE)
