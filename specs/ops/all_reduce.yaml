op: XlaAllReduce
traits: [collective]
function:
  name: all_reduce
  order: [input, group_assignment, reduce_op]
  rename: {input: x}
  defaults: {reduce_op: Add}
stablehlo: all_reduce
doc: |
  Reduces a tensor over the members of each group, and gives each of them the result.

  A mean does not overflow, and that of integers is rounded towards zero.

dtypes:
  T: numeric

inputs:
  input:
    type: tensor[T]
    doc: This replica's data.
  group_assignment:
    type: int_array
    default: one_group
    doc: One row of replica ids per group. Every replica appears once.

attrs:
  reduce_op:
    type: string
    doc: One of `Min`, `Max`, `Mul`, `Add` and `Mean`.
  mode:
    type: string
    default: CrossReplica
    doc: >-
      `CrossReplica` or `CrossReplicaAndPartition`. They are the same here, since the members are
      always the positions along `axis_name`.

constraints:
  - use: reduce_op
  - let: modes = ["CrossReplica", "CrossReplicaAndPartition"]
  - id: mode_known
    require: mode in modes
    error: mode must be one of {modes}, got {mode}

  - use: group_size
  - use: groups_partition

outputs:
  output:
    spec: input
    doc: The reduction over this replica's group.

example: |
  >>> largest = xlaops.replicate(lambda x: xlaops.all_reduce(x, reduce_op="Max"), 3)
  >>> largest(np.array([4, 9, 2])).tolist()
  [9, 9, 9]
