op: RaggedAllToAll
traits: [collective, opaque]
function: {name: ragged_all_to_all, keywords: [disjoint]}
doc: |
  Exchanges slices of rows whose sizes are known only at run time.

  The four index vectors have one length `K`, a multiple of the group size `n`. Slice `i` goes to
  member `i // (K // n)`. Rows of `output` that nothing lands on keep their value.

  The offsets are data, so only `replicate(..., debug=True)` and `host.ragged_all_to_all` check
  them.

dtypes:
  T: any

inputs:
  operand:
    type: tensor[T]
    doc: The rows to send from.
  output:
    type: tensor[T]
    doc: The rows to receive into.
  input_offsets:
    type: tensor[integer]
    doc: The row of `operand` at which each slice starts.
  send_sizes:
    type: tensor[integer]
    doc: The number of rows in each slice.
  output_offsets:
    type: tensor[integer]
    doc: The row of the receiver's `output` at which each slice lands.
  recv_sizes:
    type: tensor[integer]
    doc: The all-to-all of `send_sizes`.
  group_assignment:
    type: int_array
    default: one_group
    doc: One row of replica ids per group. Every replica appears once.

attrs:
  disjoint:
    type: bool
    default: false
    doc: >-
      A promise that no row of `operand` is sent twice. The gradient is then one exchange, with no
      loop and no sum.

constraints:
  - id: has_rows
    require: operand.rank >= 1 and output.rank >= 1
    error: operand {operand.shape} and output {output.shape} must have rank 1 or more

  - let: row_shapes = [output.shape[1:], operand.shape[1:]]
  - id: same_rows
    require: operand.shape[1:] == output.shape[1:]
    error: operand {operand.shape} and output {output.shape} may differ only in dimension 0

  - let: >-
      index_shapes = [input_offsets.shape, send_sizes.shape,
                      output_offsets.shape, recv_sizes.shape]
  - let: index_shape = merged(index_shapes)
  - id: index_vectors_equal
    for: shape in index_shapes
    require: shape == index_shape
    error: >-
      input_offsets, send_sizes, output_offsets and recv_sizes must have one shape, got
      {index_shapes}

  - id: index_vectors_rank
    require: len(index_shape) == 1
    error: the offsets and sizes must be vectors, got shape {index_shape}

  - use: group_size
  - id: groups_have_members
    require: group_size >= 1
    error: the groups of group_assignment must not be empty, got shape {group_assignment.shape}

  - use: groups_partition

  - id: slices_per_member
    require: index_shape[0] >= 1 and index_shape[0] % group_size == 0
    error: >-
      the offsets and sizes have length {index_shape[0]}, which must be a positive multiple of the
      group size {group_size}; a slice may be empty

outputs:
  result:
    spec: tensor(T, [output.shape[0]] + merged(row_shapes))
    doc: >-
      `output`, with the slices that arrived written into it.

example: |
  >>> operand, output = np.array([[1, 2, 3], [4, 5, 6]]), np.full((2, 4), -1)
  >>> input_offsets, output_offsets = np.array([[0, 2], [0, 1]]), np.array([[0, 0], [2, 1]])
  >>> sizes = np.array([[2, 1], [1, 2]])
  >>> exchange = xlaops.replicate(xlaops.ragged_all_to_all, 2, debug=True)
  >>> exchange(operand, output, input_offsets, sizes, output_offsets, sizes).tolist()
  [[1, 2, 4, -1], [3, 5, 6, -1]]
