op: XlaDot
function: dot_general
stablehlo: dot_general
doc: |
  Multiplies two tensors and sums over pairs of contracting dimensions.

  Batch dimensions are paired too, but are kept instead of summed over.

dtypes:
  T: numeric

inputs:
  lhs:
    type: tensor[T]
    doc: The left factor.
  rhs:  # C13
    type: tensor[T]
    doc: The right factor.

attrs:
  dimension_numbers:
    type: DotDimensionNumbers
    doc: The batch and contracting dimensions of each factor, paired by position.
  precision_config:
    type: PrecisionConfig
    default: empty
    doc: How precisely each factor is multiplied. Empty for the default.

constraints:
  - use: dot

outputs:
  output:  # C12
    spec: tensor(T, product_shape)
    doc: The product. Batch dimensions come first, then the rest of `lhs`, then the rest of `rhs`.

example: |
  >>> contract = (([1], [0]), ([], []))
  >>> xlaops.dot_general([[1, 2], [3, 4]], [10, 1], contract).tolist()
  [12, 34]
