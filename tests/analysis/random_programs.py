"""Random programs, whose verdicts are held to what they compute. `python -m` runs a long sweep."""

import random
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AbstractMesh, AxisType
from jax.sharding import PartitionSpec as P

import xlaops

SIZE = 4
MESH = AbstractMesh((SIZE,), ("i",), (AxisType.Auto,))
RING = [(k, (k + 1) % SIZE) for k in range(SIZE)]


def me():
    return lax.axis_index("i")


def through_a_reference(a, b, k):
    reference = jax.new_ref(a)
    reference[k] = b[k]
    return reference[...]


#: Each makes a square array from two, and from a number below `SIZE`.
OPERATIONS = {
    "add": lambda a, b, k: a + 3 * b,
    "constant": lambda a, b, k: jnp.arange(SIZE * SIZE).reshape(SIZE, SIZE) + k,
    "position": lambda a, b, k: a + me() // (k + 1),
    "psum": lambda a, b, k: lax.psum(a, "i"),
    "gather": lambda a, b, k: lax.all_gather(a[k], "i"),
    "shift": lambda a, b, k: lax.ppermute(a, "i", RING),
    "swap rows": lambda a, b, k: lax.all_to_all(a, "i", 0, k % 2, tiled=True).reshape(SIZE, SIZE),
    "swap columns": lambda a, b, k: lax.all_to_all(a, "i", 1, 1, tiled=True),
    "scatter": lambda a, b, k: b + lax.psum_scatter(a, "i"),
    "transpose": lambda a, b, k: a.T,
    "reshape": lambda a, b, k: a.reshape(2, 2, -1).transpose(1, 0, 2).reshape(SIZE, SIZE),
    "row": lambda a, b, k: jnp.broadcast_to(a[k], (SIZE, SIZE)),
    "column": lambda a, b, k: jnp.broadcast_to(a[:, k : k + 1], (SIZE, SIZE)),
    "own row": lambda a, b, k: b + a[me()],
    "rows": lambda a, b, k: a[jnp.array([k, 0, k, 1])],
    "tile": lambda a, b, k: jnp.tile(a[: 1 + k % 2], (SIZE // (1 + k % 2), 1)),
    "repeat": lambda a, b, k: jnp.repeat(a[: 1 + k % 2], SIZE // (1 + k % 2), 0),
    "flat tile": lambda a, b, k: jnp.tile(a[k, :2], 8).reshape(SIZE, SIZE),
    "join": lambda a, b, k: jnp.concatenate([a[:k], b[k:]]),
    "join columns": lambda a, b, k: jnp.concatenate([a[:, k:], b[:, :k]], 1),
    "twice": lambda a, b, k: jnp.concatenate([a[:2], a[:2]]),
    "stack": lambda a, b, k: jnp.stack([a[0], b[k], a[0], a[k]], k % 2),
    "split": lambda a, b, k: jnp.tile(jnp.split(a, 2)[k % 2], (2, 1)),
    "pad": lambda a, b, k: jnp.pad(a, ((k, 1), (0, k % 2)))[:SIZE, -SIZE:],
    "set": lambda a, b, k: a.at[k].set(b[0]),
    "set one": lambda a, b, k: a.at[k, 1].set(b[0, 0]),
    "add at": lambda a, b, k: a.at[:, k].add(b[1]),
    "update": lambda a, b, k: lax.dynamic_update_slice(a, b[:2], (k, 0)),
    "reference": through_a_reference,
    "cumsum": lambda a, b, k: a.cumsum(k % 2),
    "reverse": lambda a, b, k: a[::-1],
    "sum": lambda a, b, k: b + a.sum(k % 2, keepdims=True),
    "product": lambda a, b, k: a @ b,
    "cond": lambda a, b, k: lax.cond(a[k, k] % 2 == 0, lambda: b, lambda: b + 1),
    "scan": lambda a, b, k: lax.scan(lambda c, row: (c + row, c), a[k], b)[1],
    "loop": lambda a, b, k: lax.fori_loop(0, a[k, 0] % 3, lambda _, c: c + b, a),
}


def program(seed):
    """The names of its operations, and a function of a local array and an agreed one."""
    draw = random.Random(seed)
    steps = [
        (draw.choice(list(OPERATIONS)), draw.randrange(count), draw.randrange(SIZE))
        for count in range(2, draw.randrange(4, 8))
    ]
    first, element = draw.randrange(2), (draw.randrange(SIZE), draw.randrange(SIZE))

    def body(local, agreed):
        values = [agreed, local] if first else [local, agreed]
        for name, other, k in steps:
            values.append(OPERATIONS[name](values[-1], values[other], k))
        return values[-1][element]

    return (first, steps, element), body


def verdict_and_truth(body):
    """`agreed`, `differs` or `not known`, and whether the result is the same on all devices."""
    arrays = np.random.default_rng(0).integers(1000, size=(SIZE + 1, SIZE, SIZE), dtype="int32")
    run = jax.shard_map(
        lambda local, agreed: body(local[0], agreed),
        mesh=MESH,
        in_specs=(P("i"), P()),
        out_specs=P(),
        check_vma=False,
    )
    findings = xlaops.check(run, arrays[1:], arrays[0])
    verdict = "not known" if findings.not_followed else "differs" if findings else "agreed"
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:SIZE]), "i")
    each = jax.shard_map(
        lambda local, agreed: body(local[0], agreed)[None],
        mesh=mesh,
        in_specs=(P("i"), P()),
        out_specs=P("i"),
        check_vma=False,
    )
    return verdict, len(set(jax.jit(each)(arrays[1:], arrays[0]).tolist())) == 1


def sweep(seeds):
    """The programs that were called agreed and are not, and how often each verdict was given."""
    wrong, counts = [], {}
    for seed in seeds:
        steps, body = program(seed)
        answer = verdict_and_truth(body)
        counts[answer] = counts.get(answer, 0) + 1
        if answer == ("agreed", False):
            wrong.append((seed, steps))
    return wrong, counts


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", SIZE)
    wrong, counts = sweep(range(int(sys.argv[1])))
    print(*wrong, counts, sep="\n")
    sys.exit(bool(wrong))
