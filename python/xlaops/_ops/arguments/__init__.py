"""A caller's tensors and functions, in the form that a lowering takes."""

import xlaops._jax  # noqa: F401 (tracing a function can start a backend)
