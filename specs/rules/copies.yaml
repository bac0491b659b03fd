doc: "`sources` and `copies` are what MoeDeduplicate gave one replica."

constraints:
  - id: plan_sources
    require: sources.shape == [capacity]
    error: the plan has a capacity of {capacity}, but sources of shape {sources.shape}

  - id: plan_copies
    require: copies.rank == 1
    error: the plan must be one replica's, but it counts the copies of {copies.shape} rows
