op: XlaSort
function: {name: sort}
stablehlo: sort
doc: |
  Sorts along the last dimension, ascending.

  Floats are in their total order: -NaN, -inf, ..., -0, +0, ..., inf, NaN.

dtypes:
  T: [bool, integer, floating]

inputs:
  input:
    type: tensor[T]
    doc: The tensor to sort.

constraints:
  - id: input_not_scalar
    require: input.rank >= 1
    error: input must have rank 1 or more, got a scalar

outputs:
  output:
    spec: input
    doc: The sorted tensor.

example: |
  >>> xlaops.sort([0.0, 1.0, -0.0, -np.inf]).tolist()
  [-inf, -0.0, 0.0, 1.0]
