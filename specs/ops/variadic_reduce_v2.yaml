op: XlaVariadicReduceV2
function: {name: variadic_reduce}
stablehlo: reduce
doc: |
  Folds dimensions of several tensors together, in any order.

inputs:
  inputs:
    type: list[tensor]
    doc: Tensors of one shape. Their dtypes may differ.
  init_values:
    type: list[tensor]
    like: inputs
    doc: One scalar for each input. XLA may apply them any number of times.

attrs:
  dimensions_to_reduce:
    type: list[int]
    doc: The dimensions that are folded away.
  reducer:
    type: function
    doc: Takes scalars `(a0, a1, ..., b0, b1, ...)` and returns one for each input.

constraints:
  - use: variadic_reduce

outputs:
  outputs:
    spec: >-
      [tensor(item.dtype, reduced_shape) for item in inputs]
    doc: The inputs without the reduced dimensions.

example: |
  >>> def argmax(a, i, b, j):
  ...     return jnp.maximum(a, b), jnp.where(a >= b, i, j)
  >>> [int(x) for x in xlaops.variadic_reduce([[4, 9, 2], [0, 1, 2]], [0, 0], [0], argmax)]
  [9, 1]
