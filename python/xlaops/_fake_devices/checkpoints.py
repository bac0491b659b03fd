"""Replacements for Orbax: a restore reads a checkpoint's metadata, and a save is skipped."""

import copy
import dataclasses
import types
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding

from xlaops._fake_devices import eager, placing, shardings, watching
from xlaops._fake_devices.unallocated import Unallocated
from xlaops._jax.patching import Function

#: An array up to this size is read, since it may be a step counter or a random key.
MAX_READ_BYTES = 4096
#: What an asynchronous save returns.
_DONE = types.SimpleNamespace(result=lambda timeout=None: None)


async def restore_arrays(
    own: Function, handler: Any, infos: Sequence[Any], args: Any = None
) -> Any:
    if args is None:
        return await own(handler, infos, args)
    results = []
    for info, arg, stored in zip(infos, args, await handler.metadata(infos), strict=True):
        aval = _wanted_type(info, arg, stored)
        placement = placing.placement_of(_wanted_sharding(arg, stored), aval.shape)
        recipe = None
        if shardings.byte_count(aval) <= MAX_READ_BYTES and hasattr(arg, "sharding"):
            on_cpu = copy.copy(arg)
            on_cpu.mesh = on_cpu.mesh_axes = None
            on_cpu.sharding = jax.sharding.make_single_device_sharding(jax.devices("cpu")[0])
            if (small := await _read(own, handler, info, on_cpu)) is not None:
                aval, recipe = jax.typeof(small), eager.recipe_of(small)
        results.append(eager.placed(f"restoring {info.name}", aval, placement, recipe))
    return results


async def restore_to_host(
    own: Function, handler: Any, infos: Sequence[Any], args: Any = None
) -> Any:
    results = []
    # A scalar's handler inherits this method, but describes its values otherwise.
    for k, (info, stored) in enumerate(zip(infos, await handler.metadata(infos), strict=True)):
        arg = args[k] if args else None
        if stored.dtype is None or shardings.byte_count(stored) <= MAX_READ_BYTES:
            results += await own(handler, [info], arg and [arg])
        else:
            results.append(eager.on_host(_wanted_type(info, arg, stored)))
    return results


async def _read(own: Function, handler: Any, info: Any, arg: Any) -> Any:
    """Returns None if only the checkpoint's metadata has been copied to this machine."""
    try:
        (array,) = await own(handler, [info], [arg])
    except Exception as error:
        if "NOT_FOUND" not in f"{error} {error.__cause__}":
            raise
        return None
    return array


def _wanted_type(info: Any, arg: Any, stored: Any) -> Any:
    dtype, shape = getattr(arg, "dtype", None) or stored.dtype, tuple(stored.shape)
    wanted = getattr(arg, "global_shape", None)
    wanted = shape if wanted is None else tuple(wanted)
    # A random key is stored with one more dimension.
    is_key = np.dtype(stored.dtype) == np.uint32 and wanted == shape[:-1]
    if wanted != shape and not is_key and getattr(arg, "strict", True):
        raise ValueError(
            f"Requested shape: {wanted} is not compatible with the stored shape: {shape}, "
            f"for {info.name}"
        )
    return jax.core.ShapedArray(wanted, jax.dtypes.canonicalize_dtype(dtype, True))


def _wanted_sharding(arg: Any, stored: Any) -> Any:
    if getattr(arg, "mesh", None) is not None and arg.mesh_axes is not None:
        return NamedSharding(arg.mesh, arg.mesh_axes)
    sharding = getattr(arg, "sharding", None) or stored.sharding
    return sharding.to_jax_sharding() if hasattr(sharding, "to_jax_sharding") else sharding


def save(own: Function, *args: Any, **kwargs: Any) -> Any:
    """Orbax deletes old checkpoints before it reads an array, so it must not even start."""
    is_first_process = jax.local_devices()[0].process_index == 0
    if is_first_process and not _holds_unallocated((args[1:], kwargs)):
        return own(*args, **kwargs)
    watching.current().left_out("the saving of a checkpoint, which was skipped")
    return _DONE if own.__name__.endswith("_async") else False


def _holds_unallocated(value: Any) -> bool:
    """Orbax's arguments are dataclasses and mappings that are no pytrees."""
    for leaf in jax.tree.leaves(value):
        if isinstance(leaf, Unallocated):
            return True
        if isinstance(leaf, Mapping) or (
            dataclasses.is_dataclass(leaf) and not isinstance(leaf, type)
        ):
            parts = (
                leaf.values()
                if isinstance(leaf, Mapping)
                else getattr(leaf, "__dict__", {}).values()
            )
            if _holds_unallocated(list(parts)):
                return True
    return False
