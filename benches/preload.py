"""asv imports every module here once, then forks for each benchmark. So the peers load only once.

Neither starts a thread until it is used. Peak memory includes them, as a constant.
"""

from importlib import import_module
from importlib.util import find_spec

for peer in filter(find_spec, ("jax.numpy", "torch")):
    import_module(peer)
