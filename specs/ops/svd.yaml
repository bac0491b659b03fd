op: XlaSvd
function:
  name: svd
  defaults: {max_iter: 100, epsilon: 1e-6}
doc: |
  Finds the full singular value decomposition of a batch of real matrices.

  All three results have a gradient at any shape. The vectors beyond those of `s` are not unique, so
  theirs holds only for functions that do not depend on the choice.

dtypes:
  T: [bfloat16, float16, float32, float64]

inputs:
  a:
    type: tensor[T]
    doc: Matrices, in the last two dimensions.

attrs:
  max_iter:
    type: int
    doc: A bound on the work of XLA's Jacobi solver. The answer here is always fully converged.
  epsilon:
    type: float
    doc: That solver's tolerance. It too changes nothing here.
  precision_config:
    type: PrecisionConfig
    default: empty
    doc: The precision of that solver's products. Here it is always the highest.

constraints:
  - use: matrices
  - use: precision_without_algorithm

outputs:
  s:
    spec: tensor(T, batch_shape + [min(rows, columns)])
    doc: The singular values, descending.
  u:
    spec: tensor(T, batch_shape + [rows, rows])
    doc: The left singular vectors, as columns.
  v:
    spec: tensor(T, batch_shape + [columns, columns])
    doc: >-
      The right singular vectors, as columns: `a` is `u @ diag(s) @ v.T`.

example: |
  >>> s, u, v = xlaops.svd([[3.0, 0.0, 0.0], [0.0, 4.0, 0.0]])
  >>> s.tolist(), u.shape, v.shape
  ([4.0, 3.0], (2, 2), (3, 3))
