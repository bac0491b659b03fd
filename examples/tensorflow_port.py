"""An embedding look-up, a dense layer and a max-pool, ported from TensorFlow's `Xla*` ops.

In TensorFlow the look-up reads:

    numbers = xla_data_pb2.GatherDimensionNumbers(
        offset_dims=[1], collapsed_slice_dims=[0], start_index_map=[0], index_vector_dim=1)
    rows = gen_xla_ops.XlaGather(
        operand=table, start_indices=ids, slice_sizes=[1, width],
        dimension_numbers=numbers.SerializeToString(), indices_are_sorted=False)

Names and keywords stay as they are. The serialized message would work too, but a dict of its
fields needs no protobuf. A `tf.function` attribute becomes a plain function.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from xlaops import raw_ops


@jax.jit
def encode(table: Array, ids: Array, weights: Array) -> Array:
    rows = raw_ops.XlaGather(
        operand=table,
        start_indices=ids,
        slice_sizes=[1, table.shape[1]],
        dimension_numbers={
            "offset_dims": [1],
            "collapsed_slice_dims": [0],
            "start_index_map": [0],
            "index_vector_dim": 1,
        },
        indices_are_sorted=False,
    )
    features = raw_ops.XlaDot(
        lhs=rows,
        rhs=weights,
        dimension_numbers={"lhs_contracting_dimensions": [1], "rhs_contracting_dimensions": [0]},
        precision_config={"operand_precision": ["HIGHEST", "HIGHEST"]},
    )
    return raw_ops.XlaReduceWindow(
        input=features,
        init_value=-np.inf,
        window_dimensions=[2, 1],
        window_strides=[2, 1],
        base_dilations=[1, 1],
        window_dilations=[1, 1],
        padding=[[0, 0], [0, 0]],
        computation=jnp.maximum,
    )


def main() -> None:
    random = np.random.default_rng(0)
    table, weights = random.random((100, 16), "float32"), random.random((16, 4), "float32")
    ids = random.integers(100, size=10)
    expected = (table[ids] @ weights).reshape(5, 2, 4).max(1)
    np.testing.assert_allclose(encode(table, ids, weights), expected, rtol=1e-5)
    print("the port agrees with NumPy")


if __name__ == "__main__":
    main()
