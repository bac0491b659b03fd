op: XlaConcatND
function: {name: concat_nd}
doc: |
  Joins a grid of equal pieces, and then drops the padding at the end of each dimension.

  This is the inverse of XlaSplitND.

inputs:
  inputs:
    type: list[tensor]
    doc: The pieces in row-major order, all of one dtype and shape.

attrs:
  num_concats:
    type: list[int]
    doc: For each dimension, how many pieces lie along it.
  paddings:
    type: list[int]
    default: empty
    doc: For each dimension, how many elements to drop from the end.

constraints:
  - id: num_concats_positive
    for: count in num_concats
    require: count >= 1
    error: num_concats must be positive, got {num_concats}

  - id: piece_count
    require: len(inputs) == product(num_concats)
    error: >-
      the number of inputs must be {product(num_concats)}, the product of num_concats
      {num_concats}, got {len(inputs)}

  - let: counts = num_concats
  - use: grid_paddings

  - let: piece = merged(inputs)
  - id: inputs_equal
    for: k, item in enumerate(inputs)
    require: item == piece
    error: inputs[{k}] is {item}, but those before it are {piece}

  - id: num_concats_length
    require: len(num_concats) == piece.rank
    error: num_concats {num_concats} must have one entry per dimension of a piece {piece.shape}

  - let: joined_shape = [size * count for size, count in zip(piece.shape, num_concats)]
  - id: paddings_fit
    for: size, extra in zip(joined_shape, padding)
    require: extra <= size
    error: paddings {paddings} must not exceed the shape of the joined pieces, {joined_shape}

outputs:
  output:
    spec: tensor(piece.dtype, [size - extra for size, extra in zip(joined_shape, padding)])
    doc: The joined tensor.

example: |
  >>> xlaops.concat_nd([[[1, 2]], [[3, 0]], [[4, 5]], [[6, 0]]], [2, 2], paddings=[0, 1]).tolist()
  [[1, 2, 3], [4, 5, 6]]
