"""One ordinary call of each op. A collective's is for four replicas."""

import jax.numpy as jnp
from jax import lax

from xlaops._cli.syntax import tensor as t

GROUPS = dict(group_assignment=[[0, 2], [3, 1]], num_replicas=4)
CONV = dict(
    lhs=t("f32[2,4,7]"),
    rhs=t("f32[6,2,3]"),
    window_strides=[2],
    padding=[[1, -1]],
    lhs_dilation=[1],
    rhs_dilation=[1],
    feature_group_count=2,
    dimension_numbers=("NCW", "OIW", "NCW"),
    precision_config=b"",
)
DOT = dict(
    lhs=t("f32[2,3,4]"),
    rhs=t("f32[2,4,5]"),
    dimension_numbers=(([2], [1]), ([0], [0])),
    precision_config=b"",
)
WINDOW = dict(
    window_dimensions=[1, 3], window_strides=[1, 2], padding=[[0, 0], [1, 1]], init_value=t("f32[]")
)
VECTORS = ("input_offsets", "send_sizes", "output_offsets", "recv_sizes")

CALLS = {
    "AllGather": dict(input=t("f32[8,128]"), concat_dimension=0, **GROUPS),
    "AllToAll": dict(
        input=t("f32[8,128]"), concat_dimension=1, split_dimension=0, split_count=2, **GROUPS
    ),
    "AllToAllTuple": dict(inputs=[t("f32[8,128]")] * 2, **GROUPS),
    "CollectivePermute": dict(input=t("f32[8,128]"), source_target_pairs=[[0, 1]], num_replicas=4),
    "CrossReplicaSum": dict(input=t("f32[8,128]"), **GROUPS),
    "RaggedAllToAll": dict(
        operand=t("f32[8,128]"),
        output=t("f32[16,128]"),
        **dict.fromkeys(VECTORS, t("s32[2]")),
        **GROUPS,
    ),
    "XlaBroadcastHelper": dict(lhs=t("f32[2,3,4]"), rhs=t("f32[3]"), broadcast_dims=[1]),
    "XlaConv": CONV,
    "XlaConvV2": dict(CONV, preferred_element_type="float32", batch_group_count=1),
    "XlaDequantize": dict(
        input=t("u32[2,3]"), min_range=-1.0, max_range=1.0, mode="MIN_FIRST", transpose_output=True
    ),
    "XlaDot": DOT,
    "XlaDotV2": dict(DOT, preferred_element_type="float32"),
    "XlaDynamicSlice": dict(input=t("f32[4,5]"), start_indices=t("s32[2]"), size_indices=[2, 3]),
    "XlaDynamicUpdateSlice": dict(input=t("f32[4,5]"), update=t("f32[2,3]"), indices=t("s32[2]")),
    "XlaEinsum": dict(a=t("f32[2,3,4]"), b=t("f32[2,4,5]"), equation="bij,bjk->bik"),
    "XlaGather": dict(
        operand=t("f32[5,4]"),
        start_indices=t("s32[3,1]"),
        slice_sizes=[1, 4],
        dimension_numbers=lax.GatherDimensionNumbers((1,), (0,), (0,)),
        indices_are_sorted=False,
    ),
    "XlaIf": dict(
        cond=t("pred[]"),
        inputs=[t("f32[2,3]"), t("f32[4]")],
        then_branch=lambda x, y: (x.T, y),
        else_branch=lambda x, y: (2 * x.T, -y),
        Tout=["float32", "float32"],
    ),
    "XlaKeyValueSort": dict(keys=t("f32[2,5]"), values=t("f32[2,5]")),
    "XlaPad": dict(
        input=t("f32[2,3]"),
        padding_value=t("f32[]"),
        padding_low=[1, -1],
        padding_high=[0, 2],
        padding_interior=[0, 1],
    ),
    "XlaRecv": dict(dtype="float32", tensor_name="sample", shape=[2, 3]),
    "XlaReduce": dict(
        input=t("f32[2,3,4]"), init_value=t("f32[]"), dimensions_to_reduce=[1], reducer=jnp.add
    ),
    "XlaReducePrecision": dict(operand=t("f32[2,3]"), exponent_bits=5, mantissa_bits=2),
    "XlaReduceScatter": dict(
        input=t("f32[16,128]"), scatter_dimension=0, reduce_op="Add", **GROUPS
    ),
    "XlaReduceWindow": dict(
        input=t("f32[2,7]"),
        base_dilations=[1, 1],
        window_dilations=[1, 1],
        computation=jnp.maximum,
        **WINDOW,
    ),
    "XlaReplicaId": {},
    "XlaScatter": dict(
        operand=t("f32[5,4]"),
        scatter_indices=t("s32[3,1]"),
        updates=t("f32[3,4]"),
        update_computation=jnp.add,
        dimension_numbers=lax.ScatterDimensionNumbers((1,), (0,), (0,)),
        indices_are_sorted=False,
    ),
    "XlaSelectAndScatter": dict(
        operand=t("f32[2,7]"),
        source=t("f32[2,4]"),
        select=jnp.greater_equal,
        scatter=jnp.add,
        **WINDOW,
    ),
    "XlaSelfAdjointEig": dict(a=t("f32[2,3,3]"), lower=True, max_iter=100, epsilon=1e-6),
    "XlaSend": dict(tensor=t("f32[2,3]"), tensor_name="sample"),
    "XlaSharding": dict(input=t("f32[2,3]")),
    "XlaSort": dict(input=t("f32[2,5]")),
    "XlaSvd": dict(a=t("f32[2,3,3]"), max_iter=100, epsilon=1e-6, precision_config=b""),
    "XlaVariadicReduceV2": dict(
        inputs=[t("f32[2,3]")] * 2,
        init_values=[t("f32[]")] * 2,
        dimensions_to_reduce=[1],
        reducer=lambda a, b, c, d: (jnp.maximum(a, c), jnp.minimum(b, d)),
    ),
    "XlaVariadicSort": dict(
        inputs=[t("f32[4,3]")] * 2,
        dimension=-2,
        comparator=lambda a, b, *_: abs(a) > abs(b),
        is_stable=True,
    ),
    "XlaWhile": dict(
        input=[t("s32[]"), t("f32[2,3]")], cond=lambda i, x: i < 3, body=lambda i, x: (i + 1, 2 * x)
    ),
}


def typical_call(op):
    return dict(CALLS[op])
