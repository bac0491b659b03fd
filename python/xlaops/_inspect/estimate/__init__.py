"""Estimates a partitioned program's memory and time on a slice of TPUs."""
