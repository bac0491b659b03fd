"""Meshes that are not there, and ways to describe programs on them."""

import inspect
from pathlib import Path

import jax
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from xlaops import tpu

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
LINE = tpu.mesh("v5e:2x4", {"r": 8})
GRID = tpu.mesh("v5e:2x4", {"data": 2, "model": 4})


def array(mesh, shape, *spec, dtype="float32", memory=None):
    sharding = NamedSharding(mesh, P(*spec), memory_kind=memory)
    return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)


def pin(x, *spec, mesh=LINE):
    return lax.with_sharding_constraint(x, NamedSharding(mesh, P(*spec)))


def on_each(fn, mesh=LINE):
    rows = P(mesh.axis_names)
    return jax.shard_map(fn, mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False)


def updating(step, state):
    """Jitted so that the new state takes the place of the old."""
    shardings = jax.tree.map(lambda each: each.sharding, state)
    return jax.jit(step, donate_argnums=0, out_shardings=shardings)


def marked(mark):
    """`path:line` of the line in the caller's file that ends with the comment `# <mark>`."""
    path = inspect.currentframe().f_back.f_code.co_filename
    lines = enumerate(Path(path).read_text().splitlines(), 1)
    (number,) = (number for number, line in lines if line.endswith(f"# {mark}"))
    return f"{path}:{number}"
