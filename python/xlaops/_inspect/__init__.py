"""`inspect` and `plan`: what a program would cost on a slice of TPUs."""
