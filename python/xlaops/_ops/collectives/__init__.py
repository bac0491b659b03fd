"""The linear and the ragged exchange as primitives, and the kernels that carry them out."""
