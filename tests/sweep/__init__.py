"""Checks that no op's value or gradient depends on the setting in which it is called."""
