"""Testing plain JAX programs on CPU devices."""

from xlaops._testing.enabling import enable

__all__ = ["enable"]
