"""The one table of primitive families: `equation.primitive in ELEMENTWISE`.

A primitive that JAX exports is listed as that object, so a rename fails at import. The others,
which some version lacks or keeps private, are listed by name.
"""

from jax.extend.core import Primitive
from jax.extend.core import primitives as p


class Family:
    """A set of primitives. A string stands for the primitive with that name."""

    def __init__(self, *members: Primitive | str) -> None:
        self.members = frozenset(members)

    def __contains__(self, primitive: Primitive) -> bool:
        return primitive in self.members or primitive.name in self.members

    def __or__(self, other: "Family") -> "Family":
        return Family(*self.members, *other.members)


#: Each result is the operand at its position.
IDENTITIES = Family(
    *(p.copy_p, p.device_put_p, p.name_p, p.sharding_constraint_p, p.stop_gradient_p),
    *("optimization_barrier", "stage", "xla_metadata_value", "xlaops_keep_whole"),
    *("layout_constraint", "mesh_cast", "relayout", "reshard", "shard_alike"),
    *("preduced", "pvary", "reduced_vary_cast", "vary_unreduced_cast"),
    *("reduced_vary_cast_p", "vary_unreduced_cast_p"),
    *("all_gather_done", "all_to_all_done", "pbroadcast_done", "ppermute_done", "psum_done"),
    *("reduce_scatter_done", "compute_on_done", "new_ref", "freeze"),
)
#: These use code or state that is not in the trace, and that may differ among devices.
FOREIGN = Family(
    *("buffer_callback", "io_callback", "pure_callback", "xlaops_call_host"),
    *("ffi_call", "tpu_custom_call", p.rng_uniform_p),
)
COMPARISONS = Family(p.eq_p, p.ne_p, p.ge_p, p.gt_p, p.le_p, p.lt_p)
#: Each operand is a scalar, or has the result's shape but for sizes of 1.
ELEMENTWISE = COMPARISONS | Family(
    *(p.add_p, p.add_jaxvals_p, p.sub_p, p.mul_p, p.div_p, p.rem_p, p.pow_p, p.integer_pow_p),
    *(p.max_p, p.min_p, p.clamp_p, p.select_n_p, p.nextafter_p, p.atan2_p, p.complex_p),
    *(p.and_p, p.or_p, p.xor_p, p.not_p, p.clz_p, p.population_count_p),
    *(p.shift_left_p, p.shift_right_arithmetic_p, p.shift_right_logical_p),
    *(p.abs_p, p.neg_p, p.sign_p, p.ceil_p, p.floor_p, p.round_p, p.is_finite_p),
    *(p.real_p, p.imag_p, p.conj_p, p.square_p, p.sqrt_p, p.rsqrt_p, p.cbrt_p),
    *(p.exp_p, p.exp2_p, p.expm1_p, p.log_p, p.log1p_p, p.logistic_p),
    *(p.sin_p, p.cos_p, p.tan_p, p.asin_p, p.acos_p, p.atan_p),
    *(p.sinh_p, p.cosh_p, p.tanh_p, p.asinh_p, p.acosh_p, p.atanh_p),
    *(p.erf_p, p.erfc_p, p.erf_inv_p, p.lgamma_p, p.digamma_p),
    *(p.convert_element_type_p, p.reduce_precision_p),
    *("fma", "fmuladd", "log2", "one_minus_square", "polynomial"),
)
REDUCTIONS = Family(
    *(p.reduce_sum_p, p.reduce_prod_p, p.reduce_max_p, p.reduce_min_p),
    *(p.reduce_and_p, p.reduce_or_p, p.reduce_xor_p, p.argmax_p, p.argmin_p),
)
CUMULATIVE = Family(p.cumsum_p, p.cumprod_p, p.cummax_p, p.cummin_p, p.cumlogsumexp_p)
#: These return a part of their first operand. Any other operands are indices.
SLICES = Family(p.slice_p, p.dynamic_slice_p, p.gather_p, "split", "unstack")
JOINS = Family(p.concatenate_p, "stack")
#: The result holds elements of the operands, perhaps from other devices or in another dtype.
MOVES = (
    IDENTITIES
    | SLICES
    | JOINS
    | Family(
        *(p.convert_element_type_p, p.reduce_precision_p, p.reshape_p, p.transpose_p, p.rev_p),
        *(p.broadcast_in_dim_p, p.squeeze_p, p.pad_p, p.all_gather_p, p.all_to_all_p, p.ppermute_p),
        *("tile", "all_gather_invariant"),
    )
)
#: These overwrite a part of their first operand.
OVERWRITES = Family(p.dynamic_update_slice_p, p.scatter_p)
SCATTERS = Family(
    *(p.scatter_p, p.scatter_add_p, p.scatter_mul_p, p.scatter_min_p, p.scatter_max_p),
    *("scatter-sub", "scatter_sub"),
)
#: The last result of each is random.
DRAWS = Family(
    *(p.random_bits_p, p.random_gamma_p, p.rng_bit_generator_p),
    *("random_poisson", "xlaops_rng_bit_generator"),
)
#: These return unrelated results for different operands.
HASHES = DRAWS | Family(p.random_seed_p, p.random_fold_in_p, p.random_split_p, p.threefry2x32_p)
#: Each holds one jaxpr, which takes all of its operands.
CALLS = Family(
    *(p.jit_p, p.call_p, p.closed_call_p, p.remat_p, p.custom_jvp_call_p, p.custom_vjp_call_p),
    *("eval_jaxpr", "remat_opt", "composite", "custom_vmap_call", "linear_call"),
    *("compute_on", "xla_metadata_call", "program_order"),
    *("fused_call", "fusible", "custom_fusion"),
)
#: The jaxpr that each holds only combines or compares two elements.
WITH_COMBINER = SCATTERS | Family(
    p.reduce_p, p.reduce_window_p, p.select_and_scatter_p, "xlaops_sort"
)
#: These launch a Pallas kernel.
KERNELS = Family("pallas_call", "core_map", "mpmd_map")
#: These read or write a mutable reference, which is their first operand.
REFERENCE_ACCESSES = Family(p.get_p, p.swap_p, "addupdate")
#: These change an array's type or shape, and keep its elements in order.
CASTS = Family(p.convert_element_type_p, p.broadcast_in_dim_p, p.reshape_p, p.squeeze_p)
#: These move elements to places that depend on the values of their operands.
INDEXED_MOVES = Family(
    *(p.gather_p, p.scatter_p, p.scatter_add_p, p.sort_p, p.ragged_all_to_all_p),
    *(p.dynamic_slice_p, p.dynamic_update_slice_p, "xlaops_ragged_all_to_all"),
    *("xlaops_take_rows", "xlaops_deliver", "xlaops_copy_rows", "xlaops_sum_copies"),
)
#: These return memory that nothing has written.
UNINITIALIZED = Family("empty", p.empty2_p)
#: These sum over a dimension that two operands share.
PRODUCTS = Family(
    p.dot_general_p, p.conv_general_dilated_p, "ragged_dot_general", "xlaops_ragged_dot"
)
#: JAX has a form of each collective for each way in which types may vary.
PSUMS = Family(p.psum_p, "psum_invariant", "unreduced_psum")
PSUM_SCATTERS = Family("reduce_scatter", "unreduced_reduce_scatter")
ALL_GATHERS = Family(p.all_gather_p, "all_gather_invariant", "all_gather_reduced")
