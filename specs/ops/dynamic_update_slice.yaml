op: XlaDynamicUpdateSlice
traits: [opaque]
function: {name: dynamic_update_slice}
stablehlo: dynamic_update_slice
doc: |
  Overwrites a slice whose start is known only at run time.

  The start is clamped so that the update fits. A negative start becomes 0.

dtypes:
  T: any
  Tindices: [int32, int64]

inputs:
  input:
    type: tensor[T]
    doc: The tensor to write into.
  update:
    type: tensor[T]
    doc: The new values.
  indices:
    type: tensor[Tindices]
    doc: A vector with the start in each dimension.

constraints:
  - id: update_rank  # C3
    require: update.rank == input.rank
    error: update {update.shape} must have the rank of input {input.shape}

  - let: rank = first_known(input.rank, update.rank)
  - id: indices_shape  # C4
    require: indices.shape == [rank]
    error: indices must have shape [{rank}], got {indices.shape}

  - id: update_fits  # C6
    for: size, limit in zip(update.shape, input.shape)
    require: size <= limit
    error: update {update.shape} must fit in input {input.shape}

outputs:
  output:
    spec: tensor(T, [limit for size, limit in zip(update.shape, input.shape)])
    doc: >-
      `input`, with the slice replaced.

example: |
  >>> xlaops.dynamic_update_slice([1, 2, 3, 4], [9], [6]).tolist()
  [1, 2, 3, 9]
