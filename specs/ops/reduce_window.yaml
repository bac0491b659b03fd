op: XlaReduceWindow
function: reduce_window
stablehlo: reduce_window
doc: |
  Reduces the elements under a window at each of its positions.

  `input` is dilated first and padded second, both with `init_value`.

dtypes:
  T: any

inputs:
  input:
    type: tensor[T]
    doc: The tensor to pool.
  init_value:
    type: tensor[T]
    doc: A scalar to start from. XLA may apply it any number of times.
  window_dimensions:
    type: list[int]
    doc: The size of the window in each dimension.
  window_strides:
    type: list[int]
    doc: For each dimension, how far the window moves in one step.
  base_dilations:
    type: list[int]
    doc: For each dimension, the spacing of the elements of `input`.
  window_dilations:
    type: list[int]
    doc: For each dimension, the spacing of the elements of the window.
  padding:
    type: int_array
    doc: For each dimension, the padding as `[before, after]`. Negative values trim.

attrs:
  computation:
    type: function
    doc: Combines two scalars into one.

constraints:
  - use: init_value
  - id: dilations_length  # C8, C10
    require: len(base_dilations) == len(window_dilations) == len(window_dimensions)
    error: >-
      base_dilations {base_dilations} and window_dilations {window_dilations} must be as long as
      window_dimensions {window_dimensions}

  - id: dilations_positive  # C9, C11
    for: dilation in base_dilations + window_dilations
    require: dilation >= 1
    error: base_dilations {base_dilations} and window_dilations {window_dilations} must be positive

  - let: base_sizes = input.shape
  - use: pooling_window  # C4, C5, C6, C7, C12
  - let: combined = computation([scalar, scalar])
  - id: computation_type  # C13
    require: combined == [scalar]
    error: computation must return one {T} scalar, got {combined}

outputs:
  output:
    spec: tensor(T, window_counts)
    doc: One value for each position of the window.

example: |
  >>> xlaops.reduce_window([1.0, 5.0, 2.0, 4.0], -np.inf, jnp.maximum, [2], [2]).tolist()
  [5.0, 4.0]
