op: MoeRoute
traits: [collective]
function: moe.route
doc: |
  Lays out the traffic of a mixture of experts, for MoeDispatch and MoeCombine.

  Each member of a group holds an equal run of the experts. A member that is offered more rows than
  `capacity` keeps as many as fit. Each sender, and each pair of a sender and an expert, then keeps
  its proportional share, within one row.

  `moe.route` also takes `deduplicate=True`. It keeps the same choices, and sends a token once to
  each member that keeps any of them. A replica then has room to send `min(k, group size)` rows for
  each token, and to receive `min(capacity, group size * tokens)`.

dtypes:
  P: [integer, floating]

inputs:
  expert_ids:
    type: tensor[integer]
    doc: >-
      The experts that each token chose, as `[tokens, k]` or `[tokens]`. -1 sends nothing. Nor does
      any other id out of range, which is counted, and raises under `debug=True`.
  priority:
    type: tensor[P]
    default: absent
    doc: >-
      Shaped like `expert_ids`. In a pair the highest stay. Among equals, first choices stay before
      second ones, and then earlier tokens.
  group_assignment:
    type: int_array
    default: one_group
    doc: One row of replica ids per group. Every replica appears once.

attrs:
  num_experts:
    type: int
    doc: The experts of a whole group.
  capacity:
    type: int
    default: absent
    doc: The most rows that a replica takes. Without it, none is dropped.

constraints:
  - id: ids_rank
    require: 1 <= expert_ids.rank <= 2
    error: expert_ids must be [tokens, k] or [tokens], got shape {expert_ids.shape}

  - id: priority_of_each_choice
    require: priority.shape == expert_ids.shape
    error: priority {priority.shape} must have the shape of expert_ids {expert_ids.shape}

  - id: num_experts_in_range
    require: 1 <= num_experts <= 1048576
    error: num_experts must be from 1 to 1048576, got {num_experts}

  - use: capacity
  - use: expert_groups
  - id: experts_divisible
    require: num_experts % group_size == 0
    error: >-
      num_experts {num_experts} is not divisible by the group size {group_size}; pad it to
      {num_experts + group_size - num_experts % group_size} with experts that no token chooses

  - let: choices = product(expert_ids.shape)
  - id: choices_fit
    require: choices <= 1073741824 // group_size
    error: >-
      a group may make at most 1073741824 choices, but its {group_size} members each have expert_ids
      of shape {expert_ids.shape}

outputs:
  group_sizes:
    spec: tensor(int32, [num_experts // group_size])
    doc: The rows that each of this replica's experts gets.
  load:
    spec: tensor(int32, [num_experts])
    doc: How often the whole group chose each expert, before any row is dropped.
  kept:
    spec: tensor(bool, expert_ids.shape)
    doc: Whether each choice reaches its expert.
  dropped:
    spec: tensor(int32, [])
    doc: How many of this replica's choices did not fit.
  invalid:
    spec: tensor(int32, [])
    doc: How many of them were out of range, other than -1.
  order:
    spec: tensor(int32, expert_ids.shape)
    doc: >-
      Read as a vector, the choices in the order in which they are sent. Choice `j` of token `t` is
      `j * tokens + t`.
  addresses:
    spec: tensor(int32, [2, choices])
    doc: In that order, the member and the row that each choice goes to, or -1 twice.
  slices:
    spec: tensor(int32, [6, num_experts])
    doc: >-
      The same as the four vectors of a RaggedAllToAll, and then the two offsets of the way back.

example: |
  >>> def plan(ids):
  ...     return xlaops.moe.route(ids, num_experts=4, capacity=2)
  >>> plans = xlaops.replicate(plan, 2)(np.array([[0, 1, 2], [1, 1, -1]]))
  >>> plans.group_sizes.tolist(), plans.load[0].tolist(), plans.dropped.tolist()
  ([[0, 2], [1, 0]], [1, 3, 1, 0], [1, 1])
