op: XlaVariadicReduce
stablehlo: reduce
doc: |
  XlaVariadicReduceV2, for tensors of one dtype.

inputs:
  input:
    type: list[tensor]
    doc: Tensors of one shape and dtype.
  init_value:
    type: list[tensor]
    like: input
    doc: One scalar for each input. XLA may apply them any number of times.

attrs:
  dimensions_to_reduce:
    type: list[int]
    doc: The dimensions that are folded away.
  reducer:
    type: function
    doc: Takes scalars `(a0, a1, ..., b0, b1, ...)` and returns one for each input.

constraints:
  - let: dtype = merged([item.dtype for item in input])
  - id: same_dtypes
    for: k, item in enumerate(input)
    require: item.dtype == dtype
    error: input[{k}] has dtype {item.dtype}, but those before it have {dtype}

  - let: inputs = input
  - let: init_values = init_value
  - use: variadic_reduce

outputs:
  output:
    spec: >-
      [tensor(item.dtype, reduced_shape) for item in input]
    doc: The inputs without the reduced dimensions.

example: |
  >>> def sum_and_max(a, b, c, d):
  ...     return a + c, jnp.maximum(b, d)
  >>> [int(x) for x in xlaops.raw_ops.XlaVariadicReduce([[4, 9], [4, 9]], [0, 0], [0], sum_and_max)]
  [13, 9]
