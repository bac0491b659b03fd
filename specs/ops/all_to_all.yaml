op: AllToAll
traits: [collective, opaque]
function:
  name: all_to_all
  # TensorFlow and `lax` order the two dimensions differently.
  keywords: [split_dimension, concat_dimension, split_count, group_assignment]
  rename: {input: x}
stablehlo: all_to_all
doc: |
  Exchanges blocks of a tensor among the replicas of a group.

  Every replica cuts `input` into `split_count` equal blocks and sends block `k` to member `k` of
  its group. It then joins the blocks it received, in the order of their senders.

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
    doc: The dimension along which received blocks are joined.
  split_dimension:
    type: int
    doc: The dimension along which `input` is cut.
  split_count:
    type: int
    default: group_size
    doc: The number of blocks, which is the size of a group.

constraints:
  - id: split_count_positive  # C4
    require: split_count >= 1
    error: split_count {split_count} must at least be one

  - use: group_size
  - id: group_size  # C8
    require: split_count == group_size
    error: >-
      split_count {split_count} must equal the size of the second dimension
      of group_assignment {group_size}

  - id: concat_dimension_in_range  # C3
    require: 0 <= concat_dimension < input.rank
    error: >-
      concat_dimension {concat_dimension} is out of range
      for input of rank {input.rank}{negative_hint([concat_dimension], input.rank)}

  - id: split_dimension_in_range  # C1
    require: 0 <= split_dimension < input.rank
    error: >-
      split_dimension {split_dimension} is out of range
      for input of rank {input.rank}{negative_hint([split_dimension], input.rank)}

  - let: split_size = input.shape[split_dimension]
  - id: split_divisible  # C2
    require: split_size % split_count == 0
    error: >-
      input dimension {split_size} not divisible by split_count
      {split_count}{split_hint(split_size, split_count)}

  - use: groups_partition  # C5, C6, C7

  # Dividing first keeps the size right when both dimensions are the same one.
  - let: >-
      block_shape = [size // split_count if d == split_dimension else size
                     for d, size in enumerate(input.shape)]
  - let: >-
      joined_shape = [size * split_count if d == concat_dimension else size
                      for d, size in enumerate(block_shape)]

outputs:
  output:  # C9
    spec: tensor(T, joined_shape)
    doc: The blocks this replica received, joined.

movement:
  from: input
  groups: group_assignment.rows
  split: split_dimension
  concat: concat_dimension

example: |
  >>> def exchange(x):
  ...     return xlaops.all_to_all(x, split_dimension=0, concat_dimension=0)
  >>> xlaops.replicate(exchange, 2)(np.array([[1, 2], [3, 4]])).tolist()
  [[1, 3], [2, 4]]
