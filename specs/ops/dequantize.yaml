op: XlaDequantize
function:
  name: dequantize
  defaults: {mode: MIN_COMBINED, transpose_output: false}
doc: |
  Unpacks each uint32 into four bytes, highest first, and maps them onto a range.

  With `step = (max_range - min_range) / 255`, `MIN_COMBINED` is `byte * step + min_range`, rounded
  to bfloat16 at each step. `MIN_FIRST` first rounds `min_range` to a multiple of `step`, halves
  away from zero. `SCALED` is `byte * max_range / 255`.

inputs:
  input:
    type: tensor[uint32]
    doc: The packed bytes.

attrs:
  min_range:
    type: float
    doc: What a byte of 0 stands for.
  max_range:
    type: float
    doc: What a byte of 255 stands for.
  mode:
    type: string
    doc: One of `MIN_COMBINED`, `MIN_FIRST` and `SCALED`.
  transpose_output:
    type: bool
    doc: Whether to reverse all dimensions of the result.

constraints:
  - let: modes = ["MIN_COMBINED", "MIN_FIRST", "SCALED"]
  - id: mode_known
    require: mode in modes
    error: mode must be one of {modes}, got {mode}

  - id: input_not_scalar
    require: input.rank >= 1
    error: input must have rank 1 or more, got a scalar

  - let: unpacked_shape = input.shape[:-1] + [input.shape[-1] * 4]

outputs:
  output:
    spec: tensor(bfloat16, reversed(unpacked_shape) if transpose_output else unpacked_shape)
    doc: Four values for each element of `input`.

example: |
  >>> xlaops.dequantize(np.array([0x00010203], "uint32"), 10.0, 265.0).tolist()
  [10.0, 11.0, 12.0, 13.0]
