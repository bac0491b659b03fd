op: XlaKeyValueSort
function: {name: key_value_sort}
stablehlo: sort
doc: |
  Sorts keys along the last dimension, ascending, and moves values with them.

  Floats are in their total order: -NaN, -inf, ..., -0, +0, ..., inf, NaN. Equal keys keep their
  order.

dtypes:
  K: [integer, floating]
  V: any

inputs:
  keys:
    type: tensor[K]
    doc: What to sort by.
  values:
    type: tensor[V]
    doc: What follows the keys.

constraints:
  - id: same_shape  # C3
    require: keys.shape == values.shape
    error: keys {keys.shape} and values {values.shape} must have the same shape

  - let: shape = first_known(keys.shape, values.shape)
  - id: keys_not_scalar
    require: len(shape) >= 1
    error: keys must have rank 1 or more, got a scalar

outputs:
  sorted_keys:
    spec: tensor(K, shape)
    doc: The keys, sorted.
  sorted_values:
    spec: tensor(V, shape)
    doc: The values, in the order of their keys.

example: |
  >>> [x.tolist() for x in xlaops.key_value_sort([3, 1, 2], [30, 10, 20])]
  [[1, 2, 3], [10, 20, 30]]
