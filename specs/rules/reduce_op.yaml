doc: A `reduce_op` among replicas, for `input` of dtype `T`.

constraints:
  - let: reductions = ["Min", "Max", "Mul", "Add", "Mean"]
  - id: reduce_op_known
    require: reduce_op in reductions
    error: reduce_op must be one of {reductions}, got {reduce_op}

  - id: ordered_dtype
    require: T not in complex or reduce_op not in ["Min", "Max"]
    error: reduce_op {reduce_op} needs an order, which input of dtype {T} lacks
