doc: A `reducer` over `inputs` from `init_values`. Gives `reduced_shape`.

constraints:
  - use: same_shapes  # C1
  - id: init_values_match  # C2, C3
    require: init_values == scalars
    error: init_values must be one scalar for each input, {scalars}, got {init_values}

  - use: reduced_shape  # C4, C5
  - let: combined = reducer(scalars + scalars)
  - id: reducer_type  # C6
    require: combined == scalars
    error: reducer must return {scalars}, got {combined}
