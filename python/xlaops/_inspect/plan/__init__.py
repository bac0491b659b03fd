"""Inspects a program on many meshes, and ranks them."""
