"""Finds the line at which a sharded program starts to differ from its reference.

`interpreter` runs both programs one equation at a time. `matching` fingerprints each value of the
reference, and looks for it among the devices' values. `blame` walks back from a wrong result
through the values that match nothing, and `diagnoses` says what is wrong where that walk ends.
"""
