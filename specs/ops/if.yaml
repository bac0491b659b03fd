op: XlaIf
traits: [effectful, opaque]
function:
  name: cond
  order: [cond, inputs, then_branch, else_branch]
  rename: {cond: pred}
stablehlo: if
doc: |
  Applies one of two functions to a list of tensors.

inputs:
  cond:
    type: tensor[bool]
    doc: A scalar that chooses the branch.
  inputs:
    type: list[tensor]
    doc: What either branch is given, one argument per tensor.

attrs:
  then_branch:
    type: function
    doc: Runs if `cond` is true.
  else_branch:
    type: function
    doc: Runs if `cond` is false.
  Tout:
    type: list[dtype]
    default: inferred
    doc: The dtypes that the branches return.

constraints:
  - id: cond_scalar
    require: cond.rank == 0
    error: cond must be a scalar, got shape {cond.shape}

  - let: then_results = then_branch(inputs)
  - let: else_results = else_branch(inputs)
  - id: branches_agree  # C2
    require: then_results == else_results
    error: then_branch returns {then_results}, but else_branch returns {else_results}

  - let: returned = first_known(then_results, else_results)
  - id: declared_dtypes
    require: >-
      [item.dtype for item in returned] == Tout
    error: Tout is {Tout}, but the branches return {returned}

outputs:
  output:
    spec: >-
      [tensor(first_known(dtype, item.dtype), item.shape) for dtype, item in zip(Tout, returned)]
    doc: What the chosen branch returned.

example: |
  >>> (y,) = xlaops.cond(False, [3], lambda x: x + 1, lambda x: x * 10)
  >>> int(y)
  30
