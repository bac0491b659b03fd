doc: A scalar `init_value` of dtype `T`. Gives `scalar`, its type.

constraints:
  - let: scalar = tensor(T, [])
  - id: init_value_scalar
    require: init_value.rank == 0
    error: init_value must be a scalar, got shape {init_value.shape}
