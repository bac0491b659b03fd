doc: >-
  `order`, `addresses` and `slices` are what MoeRoute gave one replica of these groups. Gives
  `tokens`.

constraints:
  - id: plan_of_one_replica
    require: 1 <= order.rank <= 2
    error: the plan must be one replica's, but it holds the order of {order.shape} choices

  - let: tokens = order.shape[0]
  - id: plan_addresses
    require: addresses.shape == [2, product(order.shape)]
    error: the plan has {order.shape} choices, but addresses of shape {addresses.shape}

  - use: expert_groups
  - id: plan_slices
    require: slices.rank == 2
    error: the slices of the plan must have rank 2, got shape {slices.shape}

  - id: plan_of_these_groups
    require: slices.shape[0] == 6 and slices.shape[1] >= 1 and slices.shape[1] % group_size == 0
    error: the plan is not for a group of {group_size}, since its slices have shape {slices.shape}

  - use: capacity
