"""A user's program as all four commands take it: loaded, built on a mesh and traced."""
