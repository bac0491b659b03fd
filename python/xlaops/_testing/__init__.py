"""Strict CPU devices for tests: `xlaops.testing.enable` and the pytest plugin."""
