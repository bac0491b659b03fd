op: XlaPad
traits: [opaque]
function: pad
stablehlo: pad
doc: |
  Surrounds a tensor with a value and spreads that value between its elements.

  Interior padding goes in first. Negative edge padding then trims the result.

dtypes:
  T: any

inputs:
  input:
    type: tensor[T]
    doc: The tensor to pad.
  padding_value:  # C1
    type: tensor[T]
    doc: The scalar that fills every new position.
  padding_low:
    type: list[int]
    doc: For each dimension, how many elements to add before the first.
  padding_high:
    type: list[int]
    doc: For each dimension, how many elements to add after the last.
  padding_interior:
    type: list[int]
    doc: For each dimension, how many elements to add between neighbours.

constraints:
  - id: padding_value_scalar
    require: padding_value.rank == 0
    error: padding_value must be a scalar, got shape {padding_value.shape}

  # Kept apart from padding_rank so that it is decided even when the rank of input is unknown.
  - id: padding_lengths  # C2
    require: len(padding_low) == len(padding_high) == len(padding_interior)
    error: >-
      padding_low {padding_low}, padding_high {padding_high} and
      padding_interior {padding_interior} must have the same length

  - id: padding_rank  # C2
    require: len(padding_low) == input.rank
    error: padding_low {padding_low} must have one entry per dimension of input {input.shape}

  - id: interior_not_negative  # C3
    for: interior in padding_interior
    require: interior >= 0
    error: padding_interior must not be negative, got {padding_interior}

  - let: >-
      padded_shape = [low + size + max(size - 1, 0) * interior + high
                      for size, low, high, interior
                      in zip(input.shape, padding_low, padding_high, padding_interior)]
  - id: padded_size_not_negative
    for: d, size in enumerate(padded_shape)
    require: size >= 0
    error: padding shrinks dimension {d} of input {input.shape} to {size}

outputs:
  output:  # C4
    spec: tensor(T, padded_shape)
    doc: The padded tensor.

example: |
  >>> xlaops.pad([1, 2, 3], 0, [2], [-1], [1]).tolist()
  [0, 0, 1, 0, 2, 0]
