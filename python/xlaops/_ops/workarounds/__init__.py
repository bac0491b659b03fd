"""Every workaround for a fault of XLA or JAX."""
