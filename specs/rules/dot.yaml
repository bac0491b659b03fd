doc: The dimension numbers and precision of a dot. Gives `product_shape`.

constraints:
  - let: lhs_batch = dimension_numbers.lhs_batch_dimensions
  - let: rhs_batch = dimension_numbers.rhs_batch_dimensions
  - let: lhs_contracting = dimension_numbers.lhs_contracting_dimensions
  - let: rhs_contracting = dimension_numbers.rhs_contracting_dimensions

  - id: batch_paired  # C1
    require: len(lhs_batch) == len(rhs_batch)
    error: lhs and rhs need equally many batch dimensions, got {lhs_batch} and {rhs_batch}

  - id: contracting_paired  # C2
    require: len(lhs_contracting) == len(rhs_contracting)
    error: >-
      lhs and rhs need equally many contracting dimensions,
      got {lhs_contracting} and {rhs_contracting}

  - id: lhs_dimensions  # C3, C5, C6
    require: distinct_indexes(lhs_batch + lhs_contracting, lhs.rank)
    error: >-
      batch dimensions {lhs_batch} and contracting dimensions {lhs_contracting} must be distinct
      dimensions of lhs {lhs.shape}{negative_hint(lhs_batch + lhs_contracting, lhs.rank)}

  - id: rhs_dimensions  # C4, C7, C8
    require: distinct_indexes(rhs_batch + rhs_contracting, rhs.rank)
    error: >-
      batch dimensions {rhs_batch} and contracting dimensions {rhs_contracting} must be distinct
      dimensions of rhs {rhs.shape}{negative_hint(rhs_batch + rhs_contracting, rhs.rank)}

  - id: batch_sizes  # C9
    for: left, right in zip(lhs_batch, rhs_batch)
    require: lhs.shape[left] == rhs.shape[right]
    error: >-
      batch dimension {left} of lhs has size {lhs.shape[left]},
      but its partner, dimension {right} of rhs, has size {rhs.shape[right]}

  - id: contracting_sizes  # C10
    for: left, right in zip(lhs_contracting, rhs_contracting)
    require: lhs.shape[left] == rhs.shape[right]
    error: >-
      contracting dimension {left} of lhs has size {lhs.shape[left]},
      but its partner, dimension {right} of rhs, has size {rhs.shape[right]}

  - use: precision  # C11
  - let: algorithm = precision_config.algorithm
  - id: algorithm_on_floats
    require: algorithm == ALG_UNSET or (lhs.dtype in floating and rhs.dtype in floating)
    error: precision_config.algorithm needs real floats, got {lhs.dtype} and {rhs.dtype}

  - id: algorithm_alone  # C21
    for: precision in precisions
    require: algorithm == ALG_UNSET or precision == DEFAULT
    error: precision_config has an algorithm, so it cannot have operand_precision {precisions}

  - let: >-
      batch_shape = [first_known(lhs.shape[left], rhs.shape[right])
                     for left, right in zip(lhs_batch, rhs_batch)]
  - let: lhs_free_shape = without(lhs.shape, lhs_batch + lhs_contracting)
  - let: rhs_free_shape = without(rhs.shape, rhs_batch + rhs_contracting)
  - let: product_shape = batch_shape + lhs_free_shape + rhs_free_shape
