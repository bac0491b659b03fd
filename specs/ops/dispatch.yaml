op: Dispatch
traits: [collective]
function: dispatch
public: false
doc: |
  The arguments of `xlaops.dispatch`.

dtypes:
  T: any

inputs:
  rows:
    type: tensor[T]
    doc: The rows to send.
  destinations:
    type: tensor[integer]
    doc: For each row, a position in the sender's group.
  group_assignment:
    type: int_array
    default: one_group
    doc: One row of replica ids per group. Every replica appears once.

attrs:
  capacity:
    type: int
    doc: The most rows that a replica takes.

constraints:
  - id: has_rows
    require: rows.rank >= 1
    error: rows must have rank 1 or more, got a scalar

  - id: one_destination_per_row
    require: destinations.shape == [rows.shape[0]]
    error: destinations must have shape [{rows.shape[0]}], one per row, got {destinations.shape}

  - use: capacity
  - use: group_size
  - use: groups_partition

outputs:
  received:
    spec: tensor(T, [capacity] + rows.shape[1:])
    doc: The rows that arrived.
  count:
    spec: tensor(int32, [])
    doc: How many they are.
  dropped:
    spec: tensor(int32, [])
    doc: How many more did not fit.
  order:
    spec: tensor(int32, destinations.shape)
    doc: The positions of `rows`, in the order in which they were sent.
  addresses:
    spec: tensor(int32, [2] + destinations.shape)
    doc: As in MoeRoute.
  slices:
    spec: tensor(int32, [6, group_size])
    doc: As in MoeRoute.
