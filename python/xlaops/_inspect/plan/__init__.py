"""Inspects a program on many meshes and with many of its own options, and ranks the results."""
