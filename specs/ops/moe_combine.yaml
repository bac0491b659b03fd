op: MoeCombine
traits: [collective]
function: moe.combine
doc: |
  Brings the experts' rows back to their tokens, and adds up each token's.

  Floats are added in float32 or wider. A choice that was not kept adds nothing, whatever its
  weight, and unused rows are never read.

dtypes:
  T: numeric
  W: [integer, floating]

inputs:
  rows:
    type: tensor[T]
    doc: One row for each that MoeDispatch gave.
  kept:
    type: tensor[bool]
    doc: From MoeRoute.
  order:
    type: tensor[int32]
    doc: From MoeRoute.
  addresses:
    type: tensor[int32]
    doc: From MoeRoute.
  slices:
    type: tensor[int32]
    doc: From MoeRoute.
  weights:
    type: tensor[W]
    default: absent
    doc: A factor for each choice, shaped like its `expert_ids`.
  group_assignment:
    type: int_array
    default: one_group
    doc: One row of replica ids per group. Every replica appears once.

attrs:
  capacity:
    type: int
    doc: That of MoeDispatch.

constraints:
  - use: plan
  - id: plan_kept
    require: kept.shape == order.shape
    error: the plan has {order.shape} choices, but says of {kept.shape} whether they are kept

  - use: returning_rows

outputs:
  result:
    spec: tensor(T, [tokens] + rows.shape[1:])
    doc: For each token, the weighted sum over its choices.

example: |
  >>> def experts(x, ids, gates):
  ...     plan = xlaops.moe.route(ids, num_experts=2)
  ...     rows = xlaops.moe.dispatch(x, plan) + 10 * xlaops.replica_id()
  ...     return xlaops.moe.combine(rows, plan, weights=gates)
  >>> ids, gates = np.array([[[0, 1]], [[1, -1]]]), np.full((2, 1, 2), 0.5)
  >>> xlaops.replicate(experts, 2)(np.array([[1.0], [2.0]]), ids, gates).tolist()
  [[6.0], [6.0]]
