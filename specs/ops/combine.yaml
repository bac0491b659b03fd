op: Combine
traits: [collective]
function: combine
public: false
doc: |
  The arguments of `xlaops.combine`.

dtypes:
  T: any

inputs:
  processed:
    type: tensor[T]
    doc: One row for each that `dispatch` returned.
  order:
    type: tensor[integer]
    doc: From the route, with one entry for each row that was dispatched.
  addresses:
    type: tensor[int32]
    doc: From the route.
  slices:
    type: tensor[int32]
    doc: From the route.
  group_assignment:
    type: int_array
    default: one_group
    doc: One row of replica ids per group. Every replica appears once.

attrs:
  capacity:
    type: int
    doc: From the route.

constraints:
  - id: has_rows
    require: processed.rank >= 1
    error: processed must have rank 1 or more, got a scalar

  - id: rows_fill_capacity
    require: processed.shape[0] == capacity
    error: processed has {processed.shape[0]} rows, but dispatch returned {capacity}

  - id: route_of_one_replica
    require: order.rank == 1
    error: route must be one replica's, but it holds the order of {order.shape} rows

  - use: group_size
  - use: groups_partition

  - id: route_of_these_groups
    require: slices.shape == [6, group_size]
    error: route must be one replica's in a group of {group_size}, but has slices {slices.shape}

outputs:
  result:
    spec: tensor(T, order.shape + processed.shape[1:])
    doc: The rows, back where they started.
