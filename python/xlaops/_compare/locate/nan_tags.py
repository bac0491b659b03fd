"""Marks the NaNs of each unwritten buffer, so that a NaN in a result can be traced to its buffer.

The tag is the NaN's payload, which arithmetic and copies pass on. Any other NaN has the tag 0.
"""

import numpy as np

from xlaops._jaxpr.device_arrays import Array

_QUIET_NAN, _PAYLOAD = 0x7FF8 << 48, (1 << 32) - 1


def tagged(tag: int) -> Array:
    """Returns a float64 NaN with this tag."""
    return np.array(_QUIET_NAN | tag, np.uint64).view(np.float64)


def tags_in(array: Array) -> frozenset[int]:
    """Returns the tags of the array's NaNs, or an empty set if it has none."""
    nans = array[np.isnan(array)].real.astype(np.float64)
    return frozenset(np.unique(nans.view(np.uint64) & _PAYLOAD).tolist())
