"""Runs a user's own launch command on fake devices, in a child process, up to its step."""
