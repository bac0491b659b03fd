import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import xlaops
from cases import ANY, Case, t
from helpers import refused
from xlaops import TensorSpec

TILED = {"type": "OTHER", "tile_assignment_dimensions": [2, 1]}
IOTA = {**TILED, "iota_reshape_dims": [2], "iota_transpose_perm": [0]}


class XlaSharding(Case):
    example = dict(input=t("f32[2,3]"))
    hidden = ((dict(input=t("f32[?,3]")), "f32[?,3]"),)
    rare = {
        "partition_spec_fits": dict(sharding=PartitionSpec(None, None, "x")),
        "subgroups_replicated": dict(sharding={**IOTA, "last_tile_dims": ["MANUAL"]}),
        "tiles_not_names": dict(sharding=b"\x72\x00"),
        "iota_permutation": dict(sharding={**IOTA, "iota_transpose_perm": [1]}),
    }

    def draw(self):
        shape = [2 * size for size in self.shape(0, 3)]
        tiles = self.ints(len(shape), 1, 2)
        devices = self.shuffled(range(math.prod(tiles)))
        tiled = dict(
            type="OTHER", tile_assignment_dimensions=tiles, tile_assignment_devices=devices
        )
        return dict(
            input=TensorSpec(shape, self.choice(ANY)),
            sharding=self.choice([b"", {}, tiled]),
            unspecified_dims=self.some(range(len(shape))),
        )

    def reference(self, input, **_):
        return input


@pytest.mark.parametrize(
    ("message", "first_block_on"),
    [
        (
            dict(tile_assignment_dimensions=[2, 4], iota_reshape_dims=[8], iota_transpose_perm=[0]),
            [0, 1],
        ),
        (
            dict(
                tile_assignment_dimensions=[2, 4],
                iota_reshape_dims=[4, 2],
                iota_transpose_perm=[1, 0],
            ),
            [0, 2],
        ),
        (dict(tile_assignment_dimensions=[1, 2], tile_assignment_devices=[1, 0]), [1, 0]),
    ],
)
def test_a_tiled_sharding(message, first_block_on):
    x = np.arange(32).reshape(4, 8)
    result = xlaops.sharding(x, {"type": "OTHER", **message})
    owners = {
        tuple(part.start or 0 for part in s.index): s.device.id for s in result.addressable_shards
    }
    assert [owners[index] for index in sorted(owners)[:2]] == first_block_on
    np.testing.assert_array_equal(result, x)


def test_jaxs_own_shardings():
    mesh = Mesh(np.array(jax.devices()), "x")
    rows = NamedSharding(mesh, PartitionSpec("x"))
    for wanted in (
        rows,
        rows.spec,
        {"type": 3, "tile_assignment_dimensions": [8, 1], "tile_assignment_devices": range(8)},
    ):
        with jax.set_mesh(mesh):
            result = jax.jit(lambda x, wanted=wanted: xlaops.sharding(x, wanted, [1]))(
                jnp.ones((8, 2))
            )
        assert result.sharding.is_equivalent_to(rows, 2)
    with refused("sharding_fits"):
        xlaops.sharding(jnp.ones(3), rows)
    with refused("partition_spec_fits"):
        xlaops.sharding(1.0, rows)
