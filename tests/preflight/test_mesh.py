"""`xlaops.tpu.mesh`, outside any command."""

import itertools
import math

import jax
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import xlaops
from xlaops._program import topologies


@pytest.mark.parametrize(
    ("topology", "sides", "axes", "slices"),
    [
        ("v4:2x2x4", (2, 2, 4, 1), {"b": 2, "a": 8}, 1),
        ("v5e:1x1", (1, 1, 1, 1), {"x": 1, "y": 1}, 1),
        (" V5E:2x4x1 ", (2, 4, 1, 1), {"x": np.int64(8)}, 1),
        ("v5e:2x4", (2, 4, 1, 1), {"x": 3, "y": 2, "z": 4}, 3),
        ("v5p:4x4x12", (4, 4, 12, 1), {"x": 6, "y": 1, "z": 32}, 1),
        ("v6e:8x16", (8, 16, 1, 1), {"x": 4, "y": 2, "z": 32}, 2),
        ("tpu7x:1x1x1", (1, 1, 1, 2), {"x": 2}, 1),
        ("tpu7x:2x2x2", (2, 2, 2, 2), {"x": 4, "y": 4}, 1),
    ],
)
def test_every_device_of_the_slices_is_there_once(topology, sides, axes, slices):
    mesh = xlaops.tpu.mesh(topology, axes, slices=slices)
    assert list(mesh.shape.items()) == list(axes.items())
    places = [(d.slice_index, *d.coords, d.core_on_chip) for d in mesh.devices.flat]
    assert sorted(places) == list(itertools.product(*map(range, (slices, *sides))))
    assert sorted(mesh.device_ids.flat) == list(range(slices * math.prod(sides)))
    assert mesh == xlaops.tpu.mesh(topology, axes, slices=slices)


@pytest.mark.parametrize(
    ("rented", "sides"),
    [
        ("v4-8", "v4:2x2x1"),
        ("v4-1536", "v4:8x8x12"),
        ("v5litepod-16", "v5e:4x4"),
        ("v5e-1", "v5e:1x1"),
        ("v5p-128", "v5p:4x4x4"),
        ("v5p-12288", "v5p:16x16x24"),
        ("v6e-128", "v6e:8x16"),
        ("tpu7x-2", "tpu7x:1x1x1"),
        ("tpu7x-512", "tpu7x:4x8x8"),
    ],
)
def test_the_name_that_a_slice_is_rented_by(rented, sides):
    found = topologies.parse(rented, op="test")
    assert str(found) == sides and found.exists


def test_an_axis_that_is_a_side_of_the_slice_lies_along_it():
    for row in xlaops.tpu.mesh("v5p:4x4x8", {"x": 16, "y": 8}).devices:
        assert len({device.coords[:2] for device in row}) == 1


@pytest.mark.parametrize(("explicit", "kind"), [(False, AxisType.Auto), (True, AxisType.Explicit)])
def test_a_program_lowers_for_it_as_for_a_tpu(explicit, kind):
    mesh = xlaops.tpu.mesh("v5p:8x8x16", {"x": 256, "y": 4}, explicit=explicit)
    assert mesh.axis_types == (kind, kind)

    def body(x):
        return lax.platform_dependent(lax.psum(x, "y"), tpu=lax.sin, default=lax.cos)

    x = jax.ShapeDtypeStruct((256, 4), "float32", sharding=NamedSharding(mesh, P("x", "y")))
    run = jax.jit(jax.shard_map(body, mesh=mesh, in_specs=P("x", "y"), out_specs=P("x")))
    text = run.lower(x).as_text()
    assert "num_partitions = 1024" in text and "stablehlo.sine" in text and "cosine" not in text
    assert jax.default_backend() == "cpu"


def test_a_device_tells_its_memory():
    device = xlaops.tpu.mesh("v6e:1x1", {"x": 1}).devices[0]
    assert device.memory_stats()["bytes_limit"] == 31.25 * 2**30


def test_the_first_axis_spans_the_slices():
    mesh = xlaops.tpu.mesh("v5e:2x2", {"outer": 4, "inner": 2}, slices=2)
    assert [{device.slice_index for device in row} for row in mesh.devices] == [{0}, {0}, {1}, {1}]


@pytest.mark.parametrize(
    ("topology", "axes", "slices", "phrase"),
    [
        ("v5e:2x4", {"x": 3, "y": 2}, 1, "has 8 devices, but the axes x=3,y=2 have 6"),
        ("v5e:2x2", {"x": 1, "y": 8}, 2, "a multiple of 2; 'x' has 1"),
        ("v9:2x2", {"x": 4}, 1, "must be one of v4, v5e"),
        ("v5p:2x2", {"x": 4}, 1, "has 3 sides"),
        ("v5e:2x2x2", {"x": 8}, 1, "has 2 sides"),
        ("v5p_128", {"x": 64}, 1, "a generation, a colon"),
        ("v5p-100", {"x": 50}, 1, "the nearest is v5p-64 or v5p-128"),
        ("v6e-512", {"x": 512}, 1, "the nearest is v6e-256\\."),
        ("v4-1", {"x": 1}, 1, "the nearest is v4-8\\."),
        (None, {"x": 4}, 1, "unknown topology 'None'"),
        ("v5p:99x99x99", {"x": 4}, 1, "16384 chips"),
        ("v5e:2x2", {"x": 4}, 10**9, "65536 devices"),
        ("v5e:2x2", {"x": 4}, 0, "slices must be a positive integer"),
        ("v5e:2x2", ["x"], 1, "axes with their sizes"),
        ("v5e:2x2", {"x": 4.0}, 1, "got 'x': 4.0"),
    ],
)
def test_a_mesh_that_cannot_be(topology, axes, slices, phrase):
    with pytest.raises(xlaops.InvalidArgumentError, match=phrase):
        xlaops.tpu.mesh(topology, axes, slices=slices)
