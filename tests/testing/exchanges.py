"""Plain JAX programs with a ragged all-to-all, and what they must give."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

ROWS, CAPACITY = 5, 12
ALL = P(("d", "e"))


def on_grid(body, check_vma=True, **options):
    mesh = Mesh(np.array(jax.devices()[:4]).reshape(2, 2), ("d", "e"))
    options = {"in_specs": ALL, "out_specs": ALL, **options}
    return jax.shard_map(body, mesh=mesh, check_vma=check_vma, **options)


@dataclasses.dataclass
class Exchange:
    """Two slices for each member, some empty, that may read the same rows."""

    axis_name: object = "e"
    groups: object = None
    #: The devices of each group, by their place in the mesh.
    devices: tuple = ((0, 1), (2, 3))

    def __post_init__(self):
        random, count = np.random.default_rng(1), 2 * len(self.devices[0])
        self.vectors = np.zeros((4, 4, count), np.int32)
        # For each row of all outputs, its row among all operands and then all outputs.
        self.origins = 4 * ROWS + np.arange(4 * CAPACITY)
        for group in self.devices:
            for position, receiver in enumerate(group):
                end = 0
                for slot in range(count):
                    sender, index = group[slot // 2], 2 * position + slot % 2
                    size = min(random.integers(3), CAPACITY - 1 - end)
                    start = random.integers(2)
                    self.vectors[:3, sender, index] = start, size, end
                    self.vectors[3, receiver, slot] = size
                    rows = np.arange(size)
                    self.origins[receiver * CAPACITY + end + rows] = sender * ROWS + start + rows
                    end += size
        self.operand = random.normal(size=(4 * ROWS, 2)).astype(np.float32)
        self.output = random.normal(size=(4 * CAPACITY, 2)).astype(np.float32)

    def on_one_device(self, operand, output, *vectors):
        options = dict(axis_name=self.axis_name, axis_index_groups=self.groups)
        return lax.ragged_all_to_all(operand, output, *vectors, **options)

    def flat_vectors(self):
        return self.vectors.reshape(4, -1)

    def expected(self, operand, output):
        return jnp.concatenate([operand, output])[self.origins]


LINE = f"exchanges.py:{Exchange.on_one_device.__code__.co_firstlineno + 2}"


def gradient_of(run):
    def loss(operand, output):
        result = run(operand, output)
        return (result**2 * jnp.arange(len(result))[:, None]).sum()

    return jax.jit(jax.grad(loss, (0, 1)))


def lowered_for_accelerators():
    exchange = Exchange()
    vectors = exchange.flat_vectors()

    def run(operand, output):
        result = on_grid(exchange.on_one_device, False)(operand, output, *vectors)
        return result + lax.empty(result.shape, result.dtype)

    mapped = jax.jit(on_grid(jax.vmap(exchange.on_one_device, 1, 1), False))
    batched = jax.jit(lambda *arrays: mapped(*arrays, *np.stack([vectors] * 2, 2)))
    return [
        program.trace(exchange.operand, exchange.output)
        .lower(lowering_platforms=(platform,))
        .as_text()
        for program in (jax.jit(run), gradient_of(run), batched)
        for platform in ("tpu", "cuda")
    ]
