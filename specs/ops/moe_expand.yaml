op: MoeExpand
traits: [collective]
function: moe.dispatch
public: false
doc: |
  The end of a deduplicated dispatch: copies each token that arrived for each of its experts here.

dtypes:
  T: any

inputs:
  arrived:
    type: tensor[T]
    doc: What MoeDispatch gave with the plan of the trips.
  order:
    type: tensor[int32]
    doc: From MoeRoute.
  sources:
    type: tensor[int32]
    doc: From MoeDeduplicate.
  copies:
    type: tensor[int32]
    doc: From MoeDeduplicate.

attrs:
  capacity:
    type: int
    doc: That of MoeDeduplicate.

constraints:
  - use: copies

outputs:
  rows:
    spec: tensor(T, [capacity] + without(arrived.shape, [0]))
    doc: What MoeDispatch gives with the plan of the choices.
