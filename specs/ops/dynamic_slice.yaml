op: XlaDynamicSlice
traits: [opaque]
function: {name: dynamic_slice}
stablehlo: dynamic_slice
doc: |
  Cuts out a slice whose start is known only at run time.

  The start is clamped so that the slice fits. A negative start becomes 0.

dtypes:
  T: any
  Tindices: [int32, int64]

inputs:
  input:
    type: tensor[T]
    doc: The tensor to cut from.
  start_indices:
    type: tensor[Tindices]
    doc: A vector with the start in each dimension.
  size_indices:
    type: list[int]
    doc: The size of the slice in each dimension.

constraints:
  - id: sizes_length  # C2
    require: len(size_indices) == input.rank
    error: size_indices {size_indices} must have one entry per dimension of input {input.shape}

  - id: starts_shape  # C2
    require: start_indices.shape == [len(size_indices)]
    error: start_indices must have shape [{len(size_indices)}], got {start_indices.shape}

  - id: slice_fits  # C4
    for: size, limit in zip(size_indices, input.shape)
    require: 0 <= size <= limit
    error: size_indices {size_indices} must lie between zero and input's shape {input.shape}

  # If `infer` is not told how many sizes there are, `zip` takes the count from input.
  - let: sizes = [size for size, limit in zip(size_indices, input.shape)]

outputs:
  output:
    spec: tensor(T, sizes)
    doc: The slice.

example: |
  >>> xlaops.dynamic_slice([0, 1, 2, 3, 4], [4], [2]).tolist()
  [3, 4]
