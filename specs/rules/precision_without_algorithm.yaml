doc: A `precision_config` for an op other than a dot.

constraints:
  - use: precision
  - id: no_algorithm
    require: precision_config.algorithm == ALG_UNSET
    error: precision_config.algorithm is {precision_config.algorithm}, but only a dot can have one
