"""A caller's tensors and functions, in the form that a lowering takes."""
