op: CollectivePermute
traits: [collective, opaque]
function:
  name: collective_permute
  rename: {input: x}
stablehlo: collective_permute
doc: |
  Sends each source replica's tensor to its target.

  A replica that nobody sends to gets zeros.

dtypes:
  T: any

inputs:
  input:
    type: tensor[T]
    doc: This replica's data.
  source_target_pairs:
    type: int_array
    doc: One `[source, target]` row of replica ids for each transfer.

constraints:
  - let: columns = source_target_pairs.columns
  - id: pairs_shape  # C1
    require: source_target_pairs.rank == 2 and len(columns) == 2
    error: source_target_pairs must have shape [n, 2], got {source_target_pairs.shape}

  - id: replicas_exist  # C4
    for: replica in source_target_pairs.values
    require: 0 <= replica < num_replicas
    error: source_target_pairs names replica {replica}, but ids run from 0 to {num_replicas - 1}

  - id: sources_distinct  # C2
    require: distinct_indexes(columns[0], num_replicas)
    error: source_target_pairs must not have a replica send twice, got the sources {columns[0]}

  - id: targets_distinct  # C3
    require: distinct_indexes(columns[1], num_replicas)
    error: source_target_pairs must not have a replica receive twice, got the targets {columns[1]}

outputs:
  output:
    spec: input
    doc: What this replica was sent.

example: |
  >>> shift = xlaops.replicate(lambda x: xlaops.collective_permute(x, [[0, 1], [1, 2]]), 3)
  >>> shift(np.array([7, 8, 9])).tolist()
  [0, 7, 8]
