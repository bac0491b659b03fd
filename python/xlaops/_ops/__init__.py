"""The op library, which takes a call from its spec's check to XLA."""
