"""All that depends on the version of JAX, or on what it is installed with."""
