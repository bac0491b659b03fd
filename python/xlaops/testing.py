"""Testing plain JAX programs on CPU devices."""

from xlaops._testing import enable

__all__ = ["enable"]
