doc: >-
  Slides a window over `base_sizes`, dilated and padded. Gives `window_counts`, the number of
  positions in each of `window_rank` dimensions.

constraints:
  - id: padding_shape
    require: padding.shape == [window_rank, 2]
    error: padding must have shape [{window_rank}, 2], got {padding.shape}

  - id: strides_positive
    for: stride in window_strides
    require: stride >= 1
    error: window_strides must be positive, got {window_strides}

  # XLA's kernels keep these in 32 bits, and crash or wrap past that.
  - id: window_fits_32_bits
    for: value in window_strides + base_dilations + window_dilations + padding.values
    require: -2147483648 < value < 2147483648
    error: window_strides, dilations and padding must be below 2147483648 in size, got {value}

  - let: >-
      padded_sizes = [max((size - 1) * dilation + 1, 0) + sum(edges)
                      for size, dilation, edges in zip(base_sizes, base_dilations, padding.rows)]
  - id: padded_size_not_negative
    for: size in padded_sizes
    require: size >= 0
    error: padding {padding} shrinks the sizes {base_sizes} to {padded_sizes}

  - let: >-
      window_sizes = [(size - 1) * dilation + 1
                      for size, dilation in zip(window_dimensions, window_dilations)]
  - let: >-
      window_counts = [max((size - window) // stride + 1, 0)
                       for size, window, stride in zip(padded_sizes, window_sizes, window_strides)]
