op: XlaGather
traits: [opaque]
function:
  name: gather
  order: [operand, start_indices, dimension_numbers, slice_sizes, indices_are_sorted]
  defaults: {indices_are_sorted: false}
stablehlo: gather
doc: |
  Cuts one slice out of a tensor for each index vector and stacks the slices.

  A slice that would cross an edge of `operand` is moved back until it fits.

dtypes:
  T: any
  Tindices: [int32, int64]

inputs:
  operand:
    type: tensor[T]
    doc: The tensor to cut slices from.
  start_indices:
    type: tensor[Tindices]
    doc: Where the slices start. Index vectors lie along dimension `index_vector_dim`.
  slice_sizes:
    type: list[int]
    doc: The size of a slice in each dimension of `operand`.

attrs:
  dimension_numbers:
    type: GatherDimensionNumbers
    indices: start_indices
    doc: How index vectors address `operand`, and where a slice's dimensions go in the result.
  indices_are_sorted:
    type: bool
    doc: A promise, never checked, that the index vectors are in ascending order.

constraints:
  - let: offset_dims = dimension_numbers.offset_dims
  - let: collapsed = dimension_numbers.collapsed_slice_dims
  - let: operand_batching = dimension_numbers.operand_batching_dims
  - let: indices_batching = dimension_numbers.start_indices_batching_dims
  - let: start_index_map = dimension_numbers.start_index_map
  - let: index_vector_dim = dimension_numbers.index_vector_dim

  # The slice.
  - id: slice_rank  # C20
    require: len(slice_sizes) == operand.rank
    error: slice_sizes {slice_sizes} must have one entry per dimension of operand {operand.shape}

  - id: slice_fits  # C21
    for: size, limit in zip(slice_sizes, operand.shape)
    require: 0 <= size <= limit
    error: slice_sizes {slice_sizes} must lie between zero and operand's shape {operand.shape}

  - let: dropped = collapsed + operand_batching
  - id: slice_dimensions_assigned  # C1
    require: len(offset_dims) + len(dropped) == len(slice_sizes)
    error: >-
      offset_dims {offset_dims}, collapsed_slice_dims {collapsed} and operand_batching_dims
      {operand_batching} must have {len(slice_sizes)} entries in all, one per dimension of operand

  - id: dropped_dimensions  # C6, C8, C11
    require: distinct_indexes(dropped, len(slice_sizes))
    error: >-
      collapsed_slice_dims {collapsed} and operand_batching_dims {operand_batching} must be
      distinct dimensions of operand {operand.shape}{negative_hint(dropped, operand.rank)}

  - id: collapsed_sorted  # C7
    require: is_sorted(collapsed)
    error: collapsed_slice_dims {collapsed} must be sorted

  - id: operand_batching_sorted  # C10
    require: is_sorted(operand_batching)
    error: operand_batching_dims {operand_batching} must be sorted

  - id: dropped_sizes  # C9, C12
    for: d in dropped
    require: slice_sizes[d] <= 1
    error: >-
      dimension {d} is collapsed or batched, so its slice size must be at most 1,
      got {slice_sizes[d]}

  # The index vectors. One past the last dimension means that each index is a vector of length 1.
  - let: index_shape = start_indices.shape + [1]
  - id: index_vector_dim_in_range  # C2
    require: 0 <= index_vector_dim < len(index_shape)
    error: >-
      index_vector_dim {index_vector_dim} must lie between zero and the rank of start_indices,
      {start_indices.rank}{negative_hint([index_vector_dim], start_indices.rank)}

  - id: index_vector_length  # C3
    require: len(start_index_map) == index_shape[index_vector_dim]
    error: >-
      start_index_map {start_index_map} must be as long as an index vector,
      which has {index_shape[index_vector_dim]} entries

  - id: indexed_dimensions  # C18, C19
    require: distinct_indexes(start_index_map + operand_batching, operand.rank)
    error: >-
      start_index_map {start_index_map} and operand_batching_dims {operand_batching} must be
      distinct dimensions of operand {operand.shape}{negative_hint(start_index_map, operand.rank)}

  # Batching.
  - id: indices_batching_dimensions  # C13, C14
    require: distinct_indexes(indices_batching, start_indices.rank)
    error: >-
      start_indices_batching_dims {indices_batching}
      must be distinct dimensions of start_indices {start_indices.shape}

  - id: index_vector_not_batched  # C15
    require: index_vector_dim not in indices_batching
    error: >-
      start_indices_batching_dims {indices_batching}
      must not include index_vector_dim {index_vector_dim}

  - id: batching_paired  # C16
    require: len(operand_batching) == len(indices_batching)
    error: >-
      operand_batching_dims {operand_batching} and
      start_indices_batching_dims {indices_batching} must have the same length

  - id: batching_sizes  # C17
    for: d, partner in zip(operand_batching, indices_batching)
    require: operand.shape[d] == start_indices.shape[partner]
    error: >-
      batching dimension {d} of operand has size {operand.shape[d]}, but its partner,
      dimension {partner} of start_indices, has size {start_indices.shape[partner]}

  # The result.
  - let: batch_shape = without(start_indices.shape, [index_vector_dim])
  - let: output_rank = len(batch_shape) + len(offset_dims)
  - id: offset_dimensions  # C4, C5
    require: is_sorted(offset_dims) and distinct_indexes(offset_dims, output_rank)
    error: >-
      offset_dims {offset_dims} must be sorted, distinct dimensions
      of the result, which has rank {output_rank}{negative_hint(offset_dims, output_rank)}

outputs:
  output:  # C22, C23
    spec: tensor(T, place(without(slice_sizes, dropped), at=offset_dims, rest=batch_shape))
    doc: The slices. `offset_dims` run within a slice; the other dimensions choose the slice.

example: |
  >>> rows = jax.lax.GatherDimensionNumbers((1,), (0,), (0,))
  >>> xlaops.gather([[1, 2], [3, 4], [5, 6]], [[2], [0]], rows, [1, 2]).tolist()
  [[5, 6], [1, 2]]
