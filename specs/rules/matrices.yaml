doc: Reads `a` as a batch of matrices. Gives `batch_shape`, `rows` and `columns`.

constraints:
  - id: matrix_rank
    require: a.rank >= 2
    error: a must have rank 2 or more, got shape {a.shape}

  - let: batch_shape = a.shape[:-2]
  - let: rows = a.shape[-2]
  - let: columns = a.shape[-1]
