op: XlaOptimizationBarrier
traits: [opaque]
function: optimization_barrier
stablehlo: optimization_barrier
doc: |
  Gives back its tensors, and keeps the compiler from moving or merging work across this point.

inputs:
  input:
    type: list[tensor]
    doc: Tensors of any dtypes and shapes. All are computed before any result is used.

outputs:
  output:
    spec: input
    doc: The same tensors.

example: |
  >>> [x.tolist() for x in xlaops.optimization_barrier([1, 2], 0.5)]
  [[1, 2], 0.5]
