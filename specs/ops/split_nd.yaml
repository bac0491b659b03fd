op: XlaSplitND
function:
  name: split_nd
  order: [input, num_splits, paddings]
doc: |
  Cuts a tensor into a grid of equal pieces, after adding zeros at the end of each dimension.

  The pieces come in row-major order. XlaConcatND is the inverse.

dtypes:
  T: any

inputs:
  input:
    type: tensor[T]
    doc: The tensor to cut.

attrs:
  N:
    type: int
    default: absent
    doc: The number of pieces, which must be the product of `num_splits`.
  num_splits:
    type: list[int]
    doc: For each dimension, into how many parts it is cut.
  paddings:
    type: list[int]
    default: empty
    doc: For each dimension, how many zeros to add after the last element.

constraints:
  - id: num_splits_positive
    for: count in num_splits
    require: count >= 1
    error: num_splits must be positive, got {num_splits}

  - let: pieces = first_known(N, product(num_splits))
  - id: piece_count
    require: pieces == product(num_splits)
    error: N must be {product(num_splits)}, the product of num_splits {num_splits}, got {N}

  - id: pieces_fit_a_list
    require: pieces <= 4096
    error: num_splits {num_splits} makes {pieces} pieces, past the limit of 4096

  - let: counts = num_splits
  - use: grid_paddings

  - id: num_splits_length
    require: len(num_splits) == input.rank
    error: num_splits {num_splits} must have one entry per dimension of input {input.shape}

  - id: splits_divide
    for: d, size, extra, count in zip(range(len(num_splits)), input.shape, padding, num_splits)
    require: (size + extra) % count == 0
    error: >-
      dimension {d} of input {input.shape} has size {size} and padding {extra}, which {count} splits
      do not divide; paddings[{d}] = {extra + (count - (size + extra) % count)} would do

  - let: >-
      piece_shape = [(size + extra) // count
                     for size, extra, count in zip(input.shape, padding, num_splits)]

outputs:
  outputs:
    spec: >-
      [tensor(T, piece_shape) for piece in range(pieces)]
    doc: The pieces, in row-major order.

example: |
  >>> [x.tolist() for x in xlaops.split_nd([[1, 2, 3], [4, 5, 6]], [2, 2], paddings=[0, 1])]
  [[[1, 2]], [[3, 0]], [[4, 5]], [[6, 0]]]
