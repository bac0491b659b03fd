"""Every workaround. Each has a row in docs/faults.md, and a test of the fault in plain JAX."""

from collections.abc import Callable, Collection
from typing import Any

from jax import lax

from xlaops._jax.versions import HAS_FAULTY_YNN
from xlaops._ops.workarounds import (
    custom_rules,
    dtypes,
    loops,
    partitioner,
    regions,
    shapes,
    tpu,
    wire,
    ynn,
)
from xlaops._ops.workarounds.sites import COMBINERS, POOLS, REDUCTIONS, SCATTERING_POOLS

CONVOLUTION = lax.conv_general_dilated_p

#: With the primitives at whose lowering it is tried, in this order. Those with none are called by
#: the code that has the fault in its way.
WORKAROUNDS: dict[Callable[..., Any], Collection[Any]] = {
    shapes.refuse_impossible_size: {lax.copy_p, CONVOLUTION, *POOLS},
    ynn.hide_reducer_from_ynn: COMBINERS,
    ynn.hide_product_from_ynn: {lax.dot_general_p, CONVOLUTION} if HAS_FAULTY_YNN else (),
    partitioner.reduce_on_one_device: REDUCTIONS,
    partitioner.keep_irregular_windows_whole: POOLS | SCATTERING_POOLS,
    partitioner.keep_irregular_convolution_whole: {CONVOLUTION},
    partitioner.clamped_starts: (),
    shapes.unread_if_empty: (),
    shapes.with_an_index: (),
    shapes.without_a_window: (),
    shapes.trimmed: (),
    dtypes.without_non_finite: (),
    dtypes.unpacked: (),
    dtypes.with_one_float: (),
    regions.in_plain_arithmetic: (),
    regions.always_stable: (),
    loops.only_if: (),
    custom_rules.with_rules_among_replicas: (),
    wire.in_mesh_order: (),
    wire.in_summable_dtype: (),
    wire.without_two_bits: (),
    wire.by_parts: (),
    wire.by_sum: (),
    wire.must_be_waited_for: (),
    tpu.through_whole_axis: (),
    tpu.in_halves: (),
    tpu.without_64_bit_casts: (),
}
