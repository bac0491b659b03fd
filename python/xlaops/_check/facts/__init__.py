"""The lattices: what can be known about a value on all devices at once. None reads a jaxpr."""
