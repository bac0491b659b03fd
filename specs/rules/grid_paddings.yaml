doc: >-
  The `paddings` of a grid that has `counts` pieces along each dimension. Gives `padding`, which has
  zeros if they were left out.

constraints:
  - id: paddings_length
    require: len(paddings) in [0, len(counts)]
    error: >-
      paddings {paddings} must be empty, or have one entry for each dimension of the grid {counts}

  - id: paddings_not_negative
    for: extra in paddings
    require: extra >= 0
    error: paddings must not be negative, got {paddings}

  - let: padding = [0 for count in counts] if len(paddings) == 0 else paddings
