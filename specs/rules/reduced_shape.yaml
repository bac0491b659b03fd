doc: Takes `dimensions_to_reduce` out of `shape`. Gives `reduced_shape`.

constraints:
  - id: reduced_dimensions
    require: distinct_indexes(dimensions_to_reduce, len(shape))
    error: >-
      dimensions_to_reduce {dimensions_to_reduce} must be distinct dimensions
      of shape {shape}{negative_hint(dimensions_to_reduce, len(shape))}

  - let: reduced_shape = without(shape, dimensions_to_reduce)
