"""What the TPU compiler makes of a program."""
