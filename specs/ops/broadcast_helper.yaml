op: XlaBroadcastHelper
function:
  name: broadcast_helper
  rename: {lhs: x, rhs: y}
  defaults: {broadcast_dims: []}
doc: |
  Gives the operand of lower rank the other's rank, by adding dimensions of size 1.

  Sizes are never compared.

dtypes:
  T: numeric

inputs:
  lhs:
    type: tensor[T]
    doc: The left operand.
  rhs:
    type: tensor[T]
    doc: The right operand.
  broadcast_dims:
    type: list[int]
    doc: Where the dimensions of the lower operand go, ascending. Empty to change nothing.

constraints:
  - let: count = len(broadcast_dims)
  - id: ranks_need_dims
    require: count >= 1 or lhs.rank == rhs.rank or lhs.rank == 0 or rhs.rank == 0
    error: >-
      broadcast_dims is empty, so lhs {lhs.shape} and rhs {rhs.shape} must have equal ranks, or one
      must be a scalar

  - id: dims_length
    require: count == 0 or count == min(lhs.rank, rhs.rank)
    error: >-
      broadcast_dims {broadcast_dims} must have one entry per dimension of the lower of lhs
      {lhs.shape} and rhs {rhs.shape}

  - let: higher = lhs.shape if lhs.rank > count else rhs.shape
  - id: dims_ascending
    require: is_sorted(broadcast_dims) and distinct_indexes(broadcast_dims, len(higher))
    error: >-
      broadcast_dims {broadcast_dims} must be ascending, distinct dimensions of
      {higher}{negative_hint(broadcast_dims, len(higher))}

  - let: ones = [1 for size in without(higher, broadcast_dims)]
  - let: >-
      lhs_shape = (lhs.shape if count == 0 or lhs.rank != count
                   else place(lhs.shape, at=broadcast_dims, rest=ones))
  - let: >-
      rhs_shape = (rhs.shape if count == 0 or rhs.rank != count
                   else place(rhs.shape, at=broadcast_dims, rest=ones))

outputs:
  lhs_output:
    spec: tensor(T, lhs_shape)
    doc: >-
      `lhs`, reshaped if it is the lower.
  rhs_output:
    spec: tensor(T, rhs_shape)
    doc: >-
      `rhs`, reshaped if it is the lower.

example: |
  >>> [x.shape for x in xlaops.broadcast_helper(np.ones((2, 3, 4)), np.ones(3), [1])]
  [(2, 3, 4), (1, 3, 1)]
