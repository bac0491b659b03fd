"""Where, and for which dtypes, the TPU compiler takes XLA's ragged all-to-all."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from jax import Array

from xlaops._ops.collectives.ragged_kernels import Slices, write_in_chunks, write_with_xla
from xlaops._ops.types import Rows
from xlaops._ops.workarounds.tpu import has_direct_routes, in_halves


def write(
    mesh: Any, operand: Array, output: Array, slices: Slices, groups: Rows, axis_name: Hashable
) -> Array:
    dtype = operand.dtype
    if dtype in (np.float64, np.complex128) or not has_direct_routes(mesh, groups, axis_name):
        return write_in_chunks(operand, output, slices, groups, axis_name)
    return in_halves(lambda x, y: write_with_xla(x, y, slices, groups, axis_name), operand, output)
