"""Runs both programs in float64 on the same inputs, and decides which results differ."""
