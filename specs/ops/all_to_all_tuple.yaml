op: AllToAllTuple
traits: [collective, opaque]
function: {name: all_to_all_tuple}
doc: |
  Sends tensor `k` of a list to member `k` of the group.

  This is XLA's own form of the all-to-all; TensorFlow lacks it.

inputs:
  inputs:
    type: list[tensor]
    doc: One tensor for each member of a group, all of one dtype and shape.
  group_assignment:
    type: int_array
    default: one_group
    doc: One row of replica ids per group. Every replica appears once.

constraints:
  - id: inputs_not_empty
    require: len(inputs) >= 1
    error: inputs must hold at least one tensor

  - let: block = merged(inputs)
  - id: inputs_equal
    for: k, item in enumerate(inputs)
    require: item == block
    error: inputs[{k}] is {item}, but those before it are {block}

  - use: group_size
  - use: groups_partition

  - id: one_input_per_member
    require: len(inputs) == group_size
    error: inputs has {len(inputs)} tensors, but a group has {group_size} members

outputs:
  outputs:
    spec: >-
      [block for item in inputs]
    doc: Tensor `k` came from member `k`.

example: |
  >>> exchange = xlaops.replicate(lambda a, b: xlaops.all_to_all_tuple([a, b]), 2)
  >>> [x.tolist() for x in exchange(np.array([1, 2]), np.array([10, 20]))]
  [[1, 10], [2, 20]]
