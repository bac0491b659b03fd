doc: The experts' `rows` and the choices' `weights` fit the plan.

constraints:
  - id: has_rows
    require: rows.rank >= 1
    error: rows must have rank 1 or more, got a scalar

  - id: rows_fill_capacity
    require: rows.shape[0] == capacity
    error: rows has {rows.shape[0]} rows, but dispatch gave {capacity}

  - id: weight_of_each_choice
    require: weights.shape == order.shape
    error: weights {weights.shape} must have the shape of expert_ids {order.shape}

  - id: weights_fit_rows
    require: T not in integer or weights.dtype in integer
    error: weights are {weights.dtype}, which rows of {T} would round
