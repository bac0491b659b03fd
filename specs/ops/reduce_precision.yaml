op: XlaReducePrecision
function: {name: reduce_precision}
stablehlo: reduce_precision
doc: |
  Rounds floats as if to a narrower format, and keeps their dtype.

dtypes:
  T: floating

inputs:
  operand:
    type: tensor[T]
    doc: The tensor to round.

attrs:
  exponent_bits:
    type: int
    doc: The exponent bits of the narrower format.
  mantissa_bits:
    type: int
    doc: Its mantissa bits, without the implicit one.

constraints:
  - id: exponent_bits_positive  # C2
    require: exponent_bits >= 1
    error: exponent_bits {exponent_bits} must be at least one

  - id: mantissa_bits_not_negative  # C3
    require: mantissa_bits >= 0
    error: mantissa_bits {mantissa_bits} must not be negative

outputs:
  output:
    spec: operand
    doc: The rounded tensor.

example: |
  >>> xlaops.reduce_precision([1.3, 1e10], exponent_bits=5, mantissa_bits=2).tolist()
  [1.25, inf]
