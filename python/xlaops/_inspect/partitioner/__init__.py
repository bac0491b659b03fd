"""Runs XLA's SPMD partitioner on a lowered program, and reads what it returns."""
