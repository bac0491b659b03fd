doc: The dtype in which products of `lhs` and `rhs` are summed.

constraints:
  - let: result_dtype = preferred_element_type
  - id: result_numeric
    require: result_dtype in numeric
    error: preferred_element_type must be numeric, got {result_dtype}

  - id: result_holds_operands
    for: dtype in [lhs.dtype, rhs.dtype]
    require: >-
      result_dtype in complex
      or (result_dtype in floating and dtype not in complex)
      or (dtype in integer and bits(dtype) <= bits(result_dtype))
    error: preferred_element_type {result_dtype} cannot hold products of {dtype}
