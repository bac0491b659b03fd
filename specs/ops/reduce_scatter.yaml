op: XlaReduceScatter
traits: [collective]
function:
  name: reduce_scatter
  rename: {input: x}
  defaults: {scatter_dimension: 0, reduce_op: Add}
stablehlo: reduce_scatter
doc: |
  Reduces a tensor over the members of each group, and gives member `k` block `k` of the result.

  A mean does not overflow, and that of integers is rounded towards zero.

dtypes:
  T: numeric

inputs:
  input:
    type: tensor[T]
    doc: This replica's data.
  group_assignment:
    type: int_array
    default: one_group
    doc: One row of replica ids per group. Every replica appears once.
  scatter_dimension:
    type: int
    doc: The dimension along which the result is cut.

attrs:
  reduce_op:
    type: string
    doc: One of `Min`, `Max`, `Mul`, `Add` and `Mean`.

constraints:
  - use: reduce_op
  - use: group_size
  - id: groups_have_members
    require: group_size >= 1
    error: the groups of group_assignment must not be empty, got shape {group_assignment.shape}

  - use: groups_partition

  - id: scatter_dimension_in_range
    require: 0 <= scatter_dimension < input.rank
    error: >-
      scatter_dimension {scatter_dimension} is out of range for input of rank
      {input.rank}{negative_hint([scatter_dimension], input.rank)}

  - id: scatter_divisible  # C1
    require: input.shape[scatter_dimension] % group_size == 0
    error: >-
      dimension {scatter_dimension} of input {input.shape} is not divisible by the group size
      {group_size}{split_hint(input.shape[scatter_dimension], group_size)}

  - let: >-
      block_shape = [size // group_size if d == scatter_dimension else size
                     for d, size in enumerate(input.shape)]

outputs:
  output:
    spec: tensor(T, block_shape)
    doc: This replica's block of the reduction.

example: |
  >>> xlaops.replicate(xlaops.reduce_scatter, 2)(np.array([[1, 2], [10, 20]])).tolist()
  [[11], [22]]
