"""`xlaops.compare`: runs a program twice, and finds the line where the two runs part."""

#: The chip that a program sees, unless it is given another.
DEFAULT_TOPOLOGY = "v6e-8"
