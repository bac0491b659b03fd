doc: The groups among which experts are dealt. Gives `group_size`.

constraints:
  - use: group_size
  - id: groups_have_members
    require: group_size >= 1
    error: the groups of group_assignment must not be empty, got shape {group_assignment.shape}

  - use: groups_partition
