op: RaggedDot
function:
  name: ragged_dot
  keywords: [precision_config, preferred_element_type]
doc: |
  Multiplies each run of rows by a matrix of its own.

  The first `group_sizes[0]` rows of `lhs` meet `rhs[0]`, the next `group_sizes[1]` meet `rhs[1]`,
  and so on. Rows past the last group give zeros. Sizes are data, so they are clamped: a negative
  one counts as 0, and no group goes past the last row.

  With a `preferred_element_type` the two dtypes may differ, so `rhs` can hold quantized weights.

inputs:
  lhs:
    type: tensor[numeric]
    doc: The rows, as `[m, k]`.
  rhs:
    type: tensor[numeric]
    like: lhs
    doc: A matrix for each group, as `[groups, k, n]`.
  group_sizes:
    type: tensor[integer]
    doc: The number of rows in each group.

attrs:
  precision_config:
    type: PrecisionConfig
    default: empty
    doc: How precisely each factor is multiplied. Empty for the default.
  preferred_element_type:
    type: dtype
    default: absent
    doc: The dtype of the result, which must hold the values of both factors.

constraints:
  - let: result_dtype = first_known(preferred_element_type, lhs.dtype)
  - id: dtype
    require: result_dtype == first_known(preferred_element_type, rhs.dtype)
    error: >-
      lhs and rhs must have the same dtype unless there is a preferred_element_type, got
      {lhs.dtype} and {rhs.dtype}

  - id: lhs_rank
    require: lhs.rank == 2
    error: lhs must be [m, k], got shape {lhs.shape}

  - id: rhs_rank
    require: rhs.rank == 3
    error: rhs must be [groups, k, n], got shape {rhs.shape}

  - id: contracting_sizes
    require: lhs.shape[1] == rhs.shape[1]
    error: >-
      the rows of lhs {lhs.shape} have {lhs.shape[1]} entries, but the matrices of rhs {rhs.shape}
      take {rhs.shape[1]}

  - id: one_size_per_group
    require: group_sizes.shape == [rhs.shape[0]]
    error: >-
      group_sizes must have shape [{rhs.shape[0]}], one for each matrix of rhs {rhs.shape}, got
      {group_sizes.shape}

  - id: rows_fit_32_bits
    require: lhs.shape[0] < 2147483648
    error: lhs may have at most 2147483647 rows, got {lhs.shape[0]}

  - use: precision_without_algorithm
  - id: result_widens
    for: dtype in [lhs.dtype, rhs.dtype]
    require: >-
      result_dtype == dtype
      or (dtype in integer and result_dtype in floating)
      or (bits(result_dtype) > bits(dtype)
          and (result_dtype in integer) == (dtype in integer)
          and (result_dtype in complex) == (dtype in complex))
    error: >-
      preferred_element_type must be {dtype}, a wider dtype of its family, or a float for an
      integer, got {result_dtype}

outputs:
  output:
    spec: tensor(result_dtype, [lhs.shape[0], rhs.shape[2]])
    doc: The products, as `[m, n]`.

example: |
  >>> xlaops.ragged_dot([[1], [2], [3], [4]], [[[10]], [[100]]], [1, 2]).tolist()
  [[10], [200], [300], [0]]
  >>> rows, weights = jnp.full((2, 1), 0.5, "bfloat16"), np.int8([[[10]], [[100]]])
  >>> xlaops.ragged_dot(rows, weights, [1, 1], preferred_element_type="float32").tolist()
  [[5.0], [50.0]]
