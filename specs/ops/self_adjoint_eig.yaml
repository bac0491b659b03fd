op: XlaSelfAdjointEig
function:
  name: self_adjoint_eig
  defaults: {lower: true, max_iter: 100, epsilon: 1e-6}
doc: |
  Finds the eigenvalues and eigenvectors of a batch of self-adjoint matrices.

  Only one triangle of `a` is read.

dtypes:
  T: [bfloat16, float16, float32, float64, complex]

inputs:
  a:
    type: tensor[T]
    doc: Square matrices, in the last two dimensions.

attrs:
  lower:
    type: bool
    doc: Whether to read the lower triangle, not the upper.
  max_iter:
    type: int
    doc: A bound on the work of XLA's Jacobi solver. The answer here is always fully converged.
  epsilon:
    type: float
    doc: That solver's tolerance. It too changes nothing here.

constraints:
  - use: matrices
  - id: square
    require: rows == columns
    error: the last two dimensions of a must be equal, got shape {a.shape}

  - let: size = first_known(rows, columns)

outputs:
  w:
    spec: tensor(T, batch_shape + [size])
    doc: The eigenvalues, ascending.
  v:
    spec: tensor(T, batch_shape + [size, size])
    doc: Column `i` is the unit eigenvector of eigenvalue `i`.

example: |
  >>> w, v = xlaops.self_adjoint_eig([[2.0, 0.0], [1.0, 2.0]], lower=True)
  >>> [round(value, 3) for value in w.tolist()]
  [1.0, 3.0]
