doc: The groups hold every running replica once.

constraints:
  - let: replicas = group_assignment.values
  - id: groups_not_empty
    require: len(replicas) >= 1
    error: group_assignment must hold at least one group

  - id: groups_partition_replicas
    require: distinct_indexes(replicas, len(replicas))
    error: group_assignment must hold each id below {len(replicas)} once, got {replicas}

  - id: groups_cover_replicas
    require: len(replicas) == num_replicas
    error: group_assignment names {len(replicas)} replicas, but {num_replicas} are running
