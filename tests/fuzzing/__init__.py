"""Long-running checks for `make fuzz`. The test suite runs a short, seeded stretch of each."""
