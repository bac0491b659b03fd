"""JAX primitives of our own, where those of `lax` lack a rule or have a wrong one."""
