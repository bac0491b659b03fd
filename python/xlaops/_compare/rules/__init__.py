"""A file for each rule of `compare`, with its messages and fixes.

The file's docstring is its entry in the manual's reference.
"""
