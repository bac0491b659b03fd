"""Finding the faults of a traced program, without running it."""
