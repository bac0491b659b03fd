op: XlaVariadicSort
function:
  name: variadic_sort
  defaults: {is_stable: true}
stablehlo: sort
doc: |
  Sorts several tensors together, by any comparator.

inputs:
  inputs:
    type: list[tensor]
    doc: Tensors of one shape. Their dtypes may differ.
  dimension:
    type: int
    doc: The dimension to sort along. It alone among dimensions may count from the end.

attrs:
  comparator:
    type: function
    doc: Takes scalars `(a0, b0, a1, b1, ...)` and says whether `a` goes before `b`.
  is_stable:
    type: bool
    doc: Whether elements that compare equal keep their order.

constraints:
  - use: same_shapes  # C1, C3
  - id: dimension_in_range  # C4
    require: -len(shape) <= dimension < len(shape)
    error: dimension {dimension} is out of range for inputs of rank {len(shape)}

  - let: verdict = comparator(interleave(scalars, scalars))
  - id: comparator_type  # C5
    require: verdict == [tensor(bool, [])]
    error: comparator must return one bool scalar, got {verdict}

outputs:
  outputs:
    spec: >-
      [tensor(item.dtype, shape) for item in inputs]
    doc: The inputs, in their new order.

example: |
  >>> descending = lambda a, b, *others: a > b
  >>> [x.tolist() for x in xlaops.variadic_sort([[1, 3, 2], [0, 1, 2]], 0, descending)]
  [[3, 2, 1], [1, 2, 0]]
