op: XlaConv
function: conv
# C9, C10, C15, C22 and C23 concern window reversal and batch groups, which this op lacks.
stablehlo: convolution
doc: |
  Slides a kernel over a tensor and sums the products under it at each position.

  `lhs` is dilated first and padded second. The kernel is not flipped.

dtypes:
  T: numeric

inputs:
  lhs:
    type: tensor[T]
    doc: The images, with a batch dimension, a feature dimension and any number of spatial ones.
  rhs:  # C27
    type: tensor[T]
    doc: The kernel, with input and output feature dimensions and as many spatial ones as `lhs`.
  window_strides:
    type: list[int]
    doc: For each spatial dimension, how far the kernel moves in one step.
  padding:
    type: int_array
    doc: For each spatial dimension, the zeros to add as `[before, after]`. Negative values trim.
  lhs_dilation:
    type: list[int]
    doc: For each spatial dimension, the spacing of the elements of `lhs`.
  rhs_dilation:
    type: list[int]
    doc: For each spatial dimension, the spacing of the elements of `rhs`.
  feature_group_count:
    type: int
    doc: The number of groups of features that are convolved independently.

attrs:
  dimension_numbers:
    type: ConvolutionDimensionNumbers
    doc: The role of each dimension of `lhs`, `rhs` and the result.
  precision_config:
    type: PrecisionConfig
    default: empty
    doc: How precisely each operand is multiplied. Empty for the default.

constraints:
  - use: conv
  - let: output_sizes = [lhs.shape[lhs_batch], out_features] + window_counts

outputs:
  output:  # C25, C26
    spec: tensor(T, place(output_sizes, at=output_layout, rest=[]))
    doc: One sum for each image, output feature and position of the kernel.

example: |
  >>> layout = ("NCW", "OIW", "NCW")
  >>> xlaops.conv([[[1, 2, 3]]], [[[10, 1]]], [1], [[0, 1]], [1], [1], layout).tolist()
  [[[12, 23, 30]]]
