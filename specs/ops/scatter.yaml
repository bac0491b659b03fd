op: XlaScatter
function:
  name: scatter
  defaults: {indices_are_sorted: false}
stablehlo: scatter
doc: |
  Combines one window of `updates` into a tensor for each index vector.

  A window that lies partly outside `operand` is dropped whole.

dtypes:
  T: any
  Tindices: [int32, int64]

inputs:
  operand:
    type: tensor[T]
    doc: The tensor to update.
  scatter_indices:
    type: tensor[Tindices]
    doc: Where the windows start. Index vectors lie along dimension `index_vector_dim`.
  updates:
    type: tensor[T]
    doc: One window for each index vector.

attrs:
  update_computation:
    type: function
    doc: Takes the current scalar and the update, and returns the new one.
  dimension_numbers:
    type: ScatterDimensionNumbers
    indices: scatter_indices
    doc: How index vectors address `operand`, and which dimensions of `updates` run in a window.
  indices_are_sorted:
    type: bool
    doc: A promise, never checked, that the index vectors are in ascending order.

constraints:
  - let: window_dims = dimension_numbers.update_window_dims
  - let: inserted = dimension_numbers.inserted_window_dims
  - let: operand_batching = dimension_numbers.input_batching_dims
  - let: indices_batching = dimension_numbers.scatter_indices_batching_dims
  - let: index_map = dimension_numbers.scatter_dims_to_operand_dims
  - let: index_vector_dim = dimension_numbers.index_vector_dim

  # The window. The rank comes from dimension_numbers, which is known even when shapes are not.
  - let: dropped = inserted + operand_batching
  - let: rank = len(window_dims) + len(dropped)
  - id: operand_dimensions_assigned  # C2
    require: operand.rank == rank
    error: >-
      update_window_dims {window_dims}, inserted_window_dims {inserted} and input_batching_dims
      {operand_batching} must have one entry in all per dimension of operand {operand.shape}

  - id: dropped_dimensions  # C9, C11, C13
    require: distinct_indexes(dropped, rank)
    error: >-
      inserted_window_dims {inserted} and input_batching_dims {operand_batching} must be distinct
      dimensions of operand {operand.shape}{negative_hint(dropped, rank)}

  - id: dropped_sorted  # C10, C12
    require: is_sorted(inserted) and is_sorted(operand_batching)
    error: inserted_window_dims {inserted} and input_batching_dims {operand_batching} must be sorted

  - id: window_dimensions  # C7, C8
    require: is_sorted(window_dims) and distinct_indexes(window_dims, updates.rank)
    error: >-
      update_window_dims {window_dims} must be sorted, distinct dimensions of updates
      {updates.shape}{negative_hint(window_dims, updates.rank)}

  # The index vectors. One past the last dimension means that each index is a vector of length 1.
  - let: index_shape = scatter_indices.shape + [1]
  - id: index_vector_dim_in_range  # C22
    require: 0 <= index_vector_dim < len(index_shape)
    error: >-
      index_vector_dim {index_vector_dim} must lie between zero and the rank of scatter_indices,
      {scatter_indices.rank}{negative_hint([index_vector_dim], scatter_indices.rank)}

  - id: index_vector_length  # C19
    require: len(index_map) == index_shape[index_vector_dim]
    error: >-
      scatter_dims_to_operand_dims {index_map} must be as long as an index vector, which has
      {index_shape[index_vector_dim]} entries

  - id: indexed_dimensions  # C20, C21
    require: distinct_indexes(index_map + operand_batching, operand.rank)
    error: >-
      scatter_dims_to_operand_dims {index_map} and input_batching_dims {operand_batching} must be
      distinct dimensions of operand {operand.shape}{negative_hint(index_map, rank)}

  # Batching.
  - id: indices_batching_dimensions  # C14, C15
    require: distinct_indexes(indices_batching, scatter_indices.rank)
    error: >-
      scatter_indices_batching_dims {indices_batching} must be distinct dimensions of
      scatter_indices {scatter_indices.shape}

  - id: index_vector_not_batched  # C16
    require: index_vector_dim not in indices_batching
    error: >-
      scatter_indices_batching_dims {indices_batching} must not include index_vector_dim
      {index_vector_dim}

  - id: batching_paired  # C17
    require: len(operand_batching) == len(indices_batching)
    error: >-
      input_batching_dims {operand_batching} and scatter_indices_batching_dims {indices_batching}
      must have the same length

  - id: batching_sizes  # C18
    for: d, partner in zip(operand_batching, indices_batching)
    require: operand.shape[d] == scatter_indices.shape[partner]
    error: >-
      batching dimension {d} of operand has size {operand.shape[d]}, but its partner, dimension
      {partner} of scatter_indices, has size {scatter_indices.shape[partner]}

  # The updates.
  - let: batch_shape = without(scatter_indices.shape, [index_vector_dim])
  - id: one_window_per_index  # C4
    require: without(updates.shape, window_dims) == batch_shape
    error: >-
      updates {updates.shape} without update_window_dims {window_dims} must have shape
      {batch_shape}, one window for each index vector of scatter_indices

  - id: window_fits  # C4
    for: d, limit in zip(window_dims, without(operand.shape, dropped))
    require: updates.shape[d] <= limit
    error: dimension {d} of updates {updates.shape} must fit in its dimension of operand, {limit}

  - let: scalar = tensor(T, [])
  - let: combined = update_computation([scalar, scalar])
  - id: update_computation_type  # C23
    require: combined == [scalar]
    error: update_computation must return one {T} scalar, got {combined}

outputs:
  output:
    spec: operand
    doc: >-
      `operand`, with the updates combined into it.

example: |
  >>> points = jax.lax.ScatterDimensionNumbers((), (0,), (0,))
  >>> xlaops.scatter([0, 0, 0], [[2], [0], [2]], [1, 2, 3], jnp.add, points).tolist()
  [2, 0, 4]
