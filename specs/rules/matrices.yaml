doc: Reads `a` as a batch of matrices. Gives `batch_shape`, `rows` and `columns`.

constraints:
  - let: last_first = reversed(a.shape)
  - id: matrix_rank
    require: len(last_first) >= 2
    error: a must have rank 2 or more, got shape {a.shape}

  - let: batch_shape = without(a.shape, [a.rank - 2, a.rank - 1])
  - let: rows = last_first[1]
  - let: columns = last_first[0]
