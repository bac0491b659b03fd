op: XlaEinsum
function: {name: einsum}
doc: |
  Multiplies two tensors and sums over the labels that the result lacks.

  The equation has two terms, one `->`, letters, and at most one `...` in a term. Ellipses line up
  on the right, broadcast, and are kept in the result. Every use of a letter has the same size. A
  letter repeated in an operand takes a diagonal, and one repeated in the result makes one.

dtypes:
  T: [bfloat16, float32, complex64]

inputs:
  a:
    type: tensor[T]
    doc: The left factor.
  b:
    type: tensor[T]
    doc: The right factor.

attrs:
  equation:
    type: string
    doc: The labels, as in `ij,jk->ik`.

constraints:
  - let: product_shape = einsum_shape(equation, a.shape, b.shape)

outputs:
  product:
    spec: tensor(T, product_shape)
    doc: The product.

example: |
  >>> xlaops.einsum(np.eye(2, dtype="float32"), [3, 4], "ii,i->").tolist()
  7.0
