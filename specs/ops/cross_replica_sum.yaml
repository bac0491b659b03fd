op: CrossReplicaSum
traits: [collective]
function:
  name: cross_replica_sum
  rename: {input: x}
stablehlo: all_reduce
doc: |
  Sums a tensor over the members of each group.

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

constraints:
  - use: group_size
  - use: groups_partition

outputs:
  output:
    spec: input
    doc: The sum over this replica's group.

example: |
  >>> total = xlaops.replicate(lambda x: xlaops.cross_replica_sum(x, [[0, 2], [1, 3]]), 4)
  >>> total(np.array([1, 2, 3, 4])).tolist()
  [4, 6, 4, 6]
