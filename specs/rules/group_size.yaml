doc: The shape of `group_assignment`. Gives `group_size`.

constraints:
  - id: groups_rank
    require: group_assignment.rank == 2
    error: group_assignment must have rank 2, got shape {group_assignment.shape}

  - let: group_size = group_assignment.shape[1]
