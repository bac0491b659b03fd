"""2-bit integers, which XLA can neither sort nor reduce along with other tensors."""

from typing import Any

import jax
import numpy as np


def unpacked(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.int8) if jax.dtypes.itemsize_bits(dtype) == 2 else dtype
