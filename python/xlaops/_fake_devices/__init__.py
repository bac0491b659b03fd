"""Devices that are not attached, and arrays on them that hold no data."""
