op: MoePartialCombine
traits: [collective]
function: moe.combine
public: false
doc: |
  The start of a deduplicated combine: adds up the weighted rows of each token that arrived here.

dtypes:
  T: numeric
  W: [integer, floating]

inputs:
  rows:
    type: tensor[T]
    doc: One row for each that MoeExpand gave.
  order:
    type: tensor[int32]
    doc: From MoeRoute.
  addresses:
    type: tensor[int32]
    doc: From MoeRoute.
  slices:
    type: tensor[int32]
    doc: From MoeRoute.
  sources:
    type: tensor[int32]
    doc: From MoeDeduplicate.
  copies:
    type: tensor[int32]
    doc: From MoeDeduplicate.
  weights:
    type: tensor[W]
    default: absent
    doc: A factor for each of this replica's choices, which travels to the choice's expert.
  group_assignment:
    type: int_array
    default: one_group
    doc: One row of replica ids per group. Every replica appears once.

attrs:
  capacity:
    type: int
    doc: That of MoeDeduplicate.

constraints:
  - use: plan
  - use: copies
  - use: returning_rows

outputs:
  sums:
    spec: tensor(T, copies.shape + rows.shape[1:])
    doc: For MoeCombine, with the plan of the trips.
