op: MoeDeduplicate
traits: [collective]
function: moe.route
public: false
doc: |
  What `deduplicate=True` adds to the plan of MoeRoute.

  A token makes one trip to each member that keeps any of its choices. The trips have a plan of
  their own, for MoeDispatch and MoeCombine, with one expert on each member. It drops nothing.

inputs:
  order:
    type: tensor[int32]
    doc: From MoeRoute.
  addresses:
    type: tensor[int32]
    doc: From MoeRoute.
  slices:
    type: tensor[int32]
    doc: From MoeRoute.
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
  - let: trips = [tokens, min(product(order.shape[1:]), group_size)]

outputs:
  are_made:
    spec: tensor(bool, trips)
    doc: Whether each of the trips that a token could make is made.
  trip_order:
    spec: tensor(int32, trips)
    doc: As in MoeRoute.
  trip_addresses:
    spec: tensor(int32, [2, product(trips)])
    doc: As in MoeRoute.
  trip_slices:
    spec: tensor(int32, [6, group_size])
    doc: As in MoeRoute.
  sources:
    spec: tensor(int32, [capacity])
    doc: For each row of this replica's experts, the arriving row that it copies, or -1.
  copies:
    # No token comes twice, and each fills at least one row of the capacity.
    spec: tensor(int32, [min(capacity, group_size * tokens)])
    doc: For each row that may arrive, how many copies of it there are.
