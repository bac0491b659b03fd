"""Calls that XLA or JAX gets wrong, and that xlaops must not."""
