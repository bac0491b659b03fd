op: HostTranspose
function: host.transpose
public: false
doc: |
  The arguments of `xlaops.host.transpose`.

dtypes:
  T: any

inputs:
  x:
    type: tensor[T]
    doc: The array to transpose.

attrs:
  axes:
    type: list[int]
    doc: For each dimension of the result, one of `x`. Negative ones count from the end, as in NumPy.

constraints:
  - id: one_axis_per_dimension
    require: len(axes) == x.rank
    error: axes {axes} must have an entry for each dimension of x {x.shape}

  - let: order = [axis + len(axes) if axis < 0 else axis for axis in axes]
  - id: axes_distinct
    require: distinct_indexes(order, x.rank)
    error: axes {axes} must name each dimension of x {x.shape} once

outputs:
  output:
    spec: tensor(T, [x.shape[d] for d in order])
    doc: The transposed array.
