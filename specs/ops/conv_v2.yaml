op: XlaConvV2
function: conv
stablehlo: convolution
doc: |
  XlaConv, with operands that may differ in dtype and a result dtype of its own.

  It can also convolve groups of the batch independently.

inputs:
  lhs:
    type: tensor[numeric]
    doc: The images, with a batch dimension, a feature dimension and any number of spatial ones.
  rhs:
    type: tensor[numeric]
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
  preferred_element_type:
    type: dtype
    doc: The dtype of the result. Narrower operands are cast to it first.
  batch_group_count:
    type: int
    default: 1
    doc: The number of groups of the batch, each of which meets its own output features.

constraints:
  - use: result_dtype
  - use: conv

  - id: batch_group_count_positive  # C22
    require: batch_group_count >= 1
    error: batch_group_count {batch_group_count} must be at least one

  - id: one_kind_of_group  # C23
    require: feature_group_count == 1 or batch_group_count == 1
    error: >-
      feature_group_count {feature_group_count} and batch_group_count {batch_group_count}
      cannot both exceed one

  - let: batch = lhs.shape[lhs_batch]
  - id: batch_divisible  # C10
    require: batch % batch_group_count == 0
    error: the batch of {batch} in lhs does not divide into batch_group_count {batch_group_count}

  - id: out_features_divisible_by_batch_groups  # C15
    require: out_features % batch_group_count == 0
    error: >-
      the {out_features} output features of rhs
      do not divide into batch_group_count {batch_group_count}

  - let: output_sizes = [batch // batch_group_count, out_features] + window_counts

outputs:
  output:  # C25, C26
    spec: tensor(result_dtype, place(output_sizes, at=output_layout, rest=[]))
    doc: One sum for each image, output feature and position of the kernel.

example: |
  >>> x, layout = np.full((1, 1, 2), 100, "int8"), ("NCW", "OIW", "NCW")
  >>> xlaops.conv(x, x, [1], [[0, 0]], [1], [1], layout, preferred_element_type="int32").tolist()
  [[[20000]]]
