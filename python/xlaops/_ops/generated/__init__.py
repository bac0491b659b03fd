"""What `make gen` writes from the specs."""
