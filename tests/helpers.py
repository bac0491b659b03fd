import contextlib
import os
import subprocess
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import xlaops

ROOT = Path(__file__).parent.parent
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc or affinity")
HAS_LIBTPU = find_spec("libtpu") is not None
needs_libtpu = pytest.mark.libtpu


@contextlib.contextmanager
def refused(constraint, *phrases):
    with pytest.raises(xlaops.InvalidArgumentError) as caught:
        yield caught
    assert caught.value.constraint == constraint, caught.value
    for phrase in phrases:
        assert phrase in str(caught.value)


def assert_same_bits(got, expected):
    got, expected = np.asarray(got), np.asarray(expected)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    assert got.tobytes() == expected.tobytes()


def random_bits(shape, dtype, seed=0):
    count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    top = 2 if np.dtype(dtype) == bool else 120  # No NaN, whose payload XLA may change.
    data = np.random.default_rng(seed).integers(int(top > 2), top, count, np.uint8)
    return data.view(dtype).reshape(shape)


def run_python(source, **settings):
    """Runs `source` in a new interpreter, and gives what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(source)]
    path = os.pathsep.join(str(ROOT / folder) for folder in ("python", "tests"))
    environment = {**os.environ, "PYTHONPATH": path, **settings}
    environment = {name: value for name, value in environment.items() if value is not None}
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout.strip()


def sharing_a_device(fn, count):
    return jax.jit(jax.vmap(fn, axis_name="replica", axis_size=count))


def in_own_shard_map(fn, count, axis_name="replica"):
    """As a user would write it, with JAX's tracking of what varies left on."""

    def one(*blocks):
        return jax.tree.map(lambda x: x[None], fn(*jax.tree.map(lambda x: x[0], blocks)))

    mesh, rows = Mesh(np.array(jax.devices()[:count]), (axis_name,)), PartitionSpec(axis_name)
    return jax.jit(jax.shard_map(one, mesh=mesh, in_specs=rows, out_specs=rows))


#: Each takes a function of one replica and a count.
every_way_to_replicate = pytest.mark.parametrize(
    "replicate", [xlaops.replicate, sharing_a_device, in_own_shard_map]
)


def split(x, count, dimension=0):
    """`x` over `count` devices, on a mesh whose axis is the compiler's to partition."""
    spec = PartitionSpec(*[None] * dimension, "devices")
    return jax.device_put(x, NamedSharding(Mesh(jax.devices()[:count], "devices"), spec))


def scratch_bytes(function, *arrays):
    return jax.jit(function).lower(*arrays).compile().memory_analysis().temp_size_in_bytes


def on_its_own_mesh(mesh, body=lambda x: jax.lax.psum(x.sum(0), "data")):
    """A `build` that reduces along 'data' of a mesh with the given one's axes reversed."""
    own = Mesh(mesh.devices.reshape(mesh.devices.shape[::-1]), mesh.axis_names[::-1])
    specs = {"in_specs": PartitionSpec("data", "model"), "out_specs": PartitionSpec("model")}

    def step(x):
        with jax.sharding.use_abstract_mesh(own.abstract_mesh):
            return jax.shard_map(body, **specs)(x)

    jitted = jax.jit(step, in_shardings=NamedSharding(own, PartitionSpec("data")))
    return (lambda x: jitted(x)), (jax.ShapeDtypeStruct((8, 8), "float32"),)
