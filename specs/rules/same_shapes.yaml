doc: One or more `inputs` of one shape. Gives that `shape`, and `scalars` of their dtypes.

constraints:
  - id: inputs_not_empty
    require: len(inputs) >= 1
    error: inputs must hold at least one tensor

  - let: shape = merged([item.shape for item in inputs])
  - id: same_shapes
    for: k, item in enumerate(inputs)
    require: item.shape == shape
    error: inputs[{k}] has shape {item.shape}, but those before it have {shape}

  - let: scalars = [tensor(item.dtype, []) for item in inputs]
