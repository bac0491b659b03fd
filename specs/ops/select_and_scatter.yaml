op: XlaSelectAndScatter
function: {name: select_and_scatter}
stablehlo: select_and_scatter
doc: |
  Selects one element under each window, and scatters a value of `source` to its place.

  Padding is never selected.

dtypes:
  T: numeric

inputs:
  operand:
    type: tensor[T]
    doc: The tensor to select from.
  window_dimensions:
    type: list[int]
    doc: The size of the window in each dimension.
  window_strides:
    type: list[int]
    doc: For each dimension, how far the window moves in one step.
  padding:
    type: int_array
    doc: For each dimension, the padding as `[before, after]`. Negative values trim.
  source:
    type: tensor[T]
    doc: One value for each position of the window.
  init_value:
    type: tensor[T]
    doc: The scalar that every element of the result starts as.

attrs:
  select:
    type: function
    doc: Takes the choice so far and the next element, and says whether to keep the first.
  scatter:
    type: function
    doc: Combines two scalars into one.

constraints:
  - use: init_value
  - let: base_sizes = operand.shape
  - let: base_dilations = [1 for size in window_dimensions]
  - let: window_dilations = base_dilations
  - use: pooling_window  # C4, C5, C6, C7, C8
  - id: source_shape  # C2
    require: source.shape == window_counts
    error: source must have one value for each window, shape {window_counts}, got {source.shape}

  - let: verdict = select([scalar, scalar])
  - id: select_type  # C9
    require: verdict == [tensor(bool, [])]
    error: select must return one bool scalar, got {verdict}

  - let: combined = scatter([scalar, scalar])
  - id: scatter_type  # C10
    require: combined == [scalar]
    error: scatter must return one {T} scalar, got {combined}

outputs:
  output:
    spec: tensor(T, [size for size, window in zip(operand.shape, window_dimensions)])
    doc: The scattered values, in the shape of `operand`.

example: |
  >>> xlaops.select_and_scatter(
  ...     [1, 5, 4, 2], [2], [2], [[0, 0]], [10, 20], 0, jnp.greater_equal, jnp.add
  ... ).tolist()
  [0, 10, 20, 0]
