op: MoeDispatch
traits: [collective]
function: moe.dispatch
doc: |
  Sends each token to the experts that it chose, as MoeRoute laid out.

dtypes:
  T: any

inputs:
  x:
    type: tensor[T]
    doc: One row for each token.
  order:
    type: tensor[int32]
    doc: From MoeRoute.
  addresses:
    type: tensor[int32]
    doc: From MoeRoute.
  slices:
    type: tensor[int32]
    doc: From MoeRoute.
  group_assignment:
    type: int_array
    default: one_group
    doc: One row of replica ids per group. Every replica appears once.

attrs:
  capacity:
    type: int
    doc: That of MoeRoute, or where it had none, the number of choices in a whole group.
  wire_dtype:
    type: dtype
    default: absent
    doc: >-
      A float8 dtype in which rows travel, each with a scale of its own. Their gradient travels in
      the dtype of `x`.

constraints:
  - use: plan
  - id: has_rows
    require: x.rank >= 1
    error: x must have rank 1 or more, got a scalar

  - id: one_row_per_token
    require: x.shape[0] == tokens
    error: x has {x.shape[0]} rows, but the plan routes {tokens} tokens

  - id: wire_is_float8
    require: wire_dtype in floating and bits(wire_dtype) == 8 and wire_dtype != float8_e8m0fnu
    error: wire_dtype must be a float8 dtype that has a sign, got {wire_dtype}

  - id: wire_narrows_floats
    require: bits(wire_dtype) < (bits(T) if T in floating else 1)
    error: wire_dtype {wire_dtype} is for floats of 16 bits or more, but x is {T}

outputs:
  rows:
    spec: tensor(T, [capacity] + x.shape[1:])
    doc: The rows that arrived, by expert and then by sender. Unused rows are zero.

example: |
  >>> def send(x, ids):
  ...     return xlaops.moe.dispatch(x, xlaops.moe.route(ids, num_experts=4, capacity=3))
  >>> xlaops.replicate(send, 2)(np.array([[1, 2], [3, 4]]), np.array([[1, 3], [0, 1]])).tolist()
  [[3, 1, 4], [2, 0, 0]]
