op: XlaDotV2
function: dot_general
stablehlo: dot_general
doc: |
  XlaDot, with operands that may differ in dtype and a result dtype of its own.

inputs:
  lhs:
    type: tensor[numeric]
    doc: The left factor.
  rhs:
    type: tensor[numeric]
    doc: The right factor.

attrs:
  dimension_numbers:
    type: DotDimensionNumbers
    doc: The batch and contracting dimensions of each factor, paired by position.
  precision_config:
    type: PrecisionConfig
    default: empty
    doc: How precisely each factor is multiplied. Empty for the default.
  preferred_element_type:
    type: dtype
    doc: The dtype of the result. Narrower operands are cast to it first.

constraints:
  - use: result_dtype
  - use: dot

outputs:
  output:  # C12
    spec: tensor(result_dtype, product_shape)
    doc: The product. Batch dimensions come first, then the rest of `lhs`, then the rest of `rhs`.

example: |
  >>> x = np.array([100, 100], "int8")
  >>> int(xlaops.dot_general(x, x, (([0], [0]), ([], [])), preferred_element_type="int32"))
  20000
