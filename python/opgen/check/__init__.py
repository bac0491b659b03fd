"""The syntax, types and guards of a spec's expressions."""
