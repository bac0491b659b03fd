doc: A window with one entry for every dimension of `base_sizes`. Gives `window_counts`.

constraints:
  - let: window_rank = len(window_dimensions)
  - id: window_rank
    require: window_rank == len(base_sizes)
    error: window_dimensions {window_dimensions} must have one entry per dimension of {base_sizes}

  - id: strides_length
    require: len(window_strides) == window_rank
    error: window_strides {window_strides} must have {window_rank} entries, as window_dimensions has

  - id: window_positive
    for: size in window_dimensions
    require: size >= 1
    error: window_dimensions must be positive, got {window_dimensions}

  - use: window_counts
