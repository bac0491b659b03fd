op: AllGather
traits: [collective, opaque]
function:
  name: all_gather
  rename: {input: x}
  defaults: {concat_dimension: 0}
stablehlo: all_gather
doc: |
  Gives every member of a group the tensors of all its members, joined in the group's order.

dtypes:
  T: any

inputs:
  input:
    type: tensor[T]
    doc: This replica's data.
  group_assignment:
    type: int_array
    default: one_group
    doc: One row of replica ids per group. Every replica appears once.

attrs:
  concat_dimension:
    type: int
    doc: The dimension along which the tensors are joined.

constraints:
  - use: group_size
  - use: groups_partition

  - id: concat_dimension_in_range
    require: 0 <= concat_dimension < input.rank
    error: >-
      concat_dimension {concat_dimension} is out of range for input of rank
      {input.rank}{negative_hint([concat_dimension], input.rank)}

  - let: >-
      joined_shape = [size * group_size if d == concat_dimension else size
                      for d, size in enumerate(input.shape)]

outputs:
  output:
    spec: tensor(T, joined_shape)
    doc: The group's tensors, joined.

movement:
  from: input
  groups: group_assignment.rows
  concat: concat_dimension

example: |
  >>> xlaops.replicate(xlaops.all_gather, 2)(np.array([[1], [2]])).tolist()
  [[1, 2], [1, 2]]
