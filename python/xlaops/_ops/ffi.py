"""Calling the copy engine from a compiled program, through XLA's FFI."""

import ctypes
import functools
import re
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from xlaops._native import ffi_handlers
from xlaops._ops.generated.dtypes import XLA_NAMES
from xlaops._ops.types import Rows, Sizes

#: XLA may pack elements of fewer bits than a byte.
DTYPES = frozenset(
    dtype for dtype in map(np.dtype, XLA_NAMES) if jax.dtypes.itemsize_bits(dtype) >= 8
)


def may_call(context: Any) -> bool:
    """Whether the program that is being lowered is for one CPU device of this very process."""
    module = context.module_context
    return (
        tuple(module.platforms) == ("cpu",)
        # Inside a `shard_map` there is no such count.
        and getattr(module.axis_context, "num_devices", None) == 1
        and not module.lowering_parameters.for_export
        and has_handlers()
    )


def call(target: str, shape: Sizes, *operands: Array, groups: Rows, **integers: int) -> Array:
    """The result has the dtype of the first operand."""
    scalars = {"group_size": len(groups[0]), **integers}
    attributes: dict[str, Any] = {name: np.int64(value) for name, value in scalars.items()}
    run = jax.ffi.ffi_call(target, jax.ShapeDtypeStruct(shape, operands[0].dtype))
    return run(*operands, members=np.array(groups, np.int64).ravel(), **attributes)


@functools.cache
def has_handlers() -> bool:
    """Registers them, unless they were not written for this XLA or it refuses them."""
    version = ffi_version()
    handlers = ffi_handlers(*version) if version else []
    try:
        for name, address in handlers:
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(ctypes.c_void_p(address)))
    except RuntimeError:
        return False
    return bool(handlers)


def ffi_version() -> tuple[int, int] | None:
    """From jaxlib's header. To ask XLA itself, a handler would have to know the version already."""
    try:
        header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_bytes()
    except (OSError, RuntimeError):
        return None
    found = dict(re.findall(rb"#define XLA_FFI_API_(MAJOR|MINOR) (\d{1,9})\b", header))
    return (int(found[b"MAJOR"]), int(found[b"MINOR"])) if len(found) == 2 else None
