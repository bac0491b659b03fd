"""All that depends on the version of JAX, or on what it is installed with.

Whatever can start JAX's backends imports this package first, so the libtpu guard runs here, once.
"""

from xlaops._jax.libtpu import keep_libtpu_offline

keep_libtpu_offline()
