op: XlaReduce
function: {name: reduce}
stablehlo: reduce
doc: |
  Folds dimensions of a tensor with a function, in any order.

dtypes:
  T: any

inputs:
  input:
    type: tensor[T]
    doc: The tensor to reduce.
  init_value:
    type: tensor[T]
    doc: A scalar to start from. XLA may apply it any number of times.

attrs:
  dimensions_to_reduce:
    type: list[int]
    doc: The dimensions that are folded away.
  reducer:
    type: function
    doc: Combines two scalars into one.

constraints:
  - use: init_value
  - let: shape = input.shape
  - use: reduced_shape  # C4, C5
  - let: combined = reducer([scalar, scalar])
  - id: reducer_type  # C6
    require: combined == [scalar]
    error: reducer must return one {T} scalar, got {combined}

outputs:
  output:
    spec: tensor(T, reduced_shape)
    doc: >-
      `input` without the reduced dimensions.

example: |
  >>> xlaops.reduce([[1, 2], [3, 4]], 0, [0], jnp.add).tolist()
  [4, 6]
