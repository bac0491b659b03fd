"""One of two processes: `two_processes.py ID PORT`. It prints what happened as JSON."""

import functools
import json
import os
import sys

import jax
import numpy as np

import xlaops

PROCESS, ADDRESS = int(sys.argv[1]), f"127.0.0.1:{sys.argv[2]}"


def local_rows(result):
    return {shard.index[0].start: shard.data[0].tolist() for shard in result.addressable_shards}


def exchange(dtype="float32", split=0, size=4, replicas=4):
    x = np.arange(replicas * size * 4).reshape(replicas, size, 4).astype(dtype)
    run = xlaops.replicate(
        lambda x: xlaops.all_to_all(x, split_dimension=split, concat_dimension=0), replicas
    )
    return local_rows(run(x))


def reduce_scatter(op):
    return local_rows(
        xlaops.replicate(lambda x: xlaops.reduce_scatter(x, reduce_op=op), 4)(np.ones((4, 4)))
    )


def large_sum():
    x = (np.arange(4 << 22) % 251).astype("float32").reshape(4, -1)
    shards = xlaops.replicate(xlaops.reduce_scatter, 4)(x).addressable_shards
    expected = x.sum(0).reshape(4, -1)
    return [np.array_equal(shard.data, expected[shard.index]) for shard in shards]


def routed_twice():
    def step(rows):
        return xlaops.dispatch(rows, rows % 4, capacity=2)[0] + 1

    run = xlaops.replicate(step, 4)
    return local_rows(run(run(np.arange(8).reshape(4, 2))))


def experts():
    """How far an expert layer and its gradients are from a dense layer's, in the rows held here."""
    random = np.random.default_rng(0)
    x, matrices = (random.normal(size=s).astype("f4") for s in ((4, 5, 3), (4, 2, 3, 3)))

    def sparse(x, matrices):
        gates, ids = jax.lax.top_k(jax.numpy.tile(x, 3)[:, :8] * np.arange(8), 2)
        plan = xlaops.moe.route(ids, num_experts=8)
        rows = xlaops.ragged_dot(xlaops.moe.dispatch(x, plan), matrices, plan.group_sizes)
        return xlaops.moe.combine(rows, plan, gates)

    def dense(x, matrices):
        gates, ids = jax.lax.top_k(jax.numpy.tile(x, 3)[..., :8] * np.arange(8), 2)
        return jax.numpy.einsum("rtd,rtkdf,rtk->rtf", x, matrices.reshape(8, 3, 3)[ids], gates)

    def with_gradients(layer, *arrays):
        y, pull = jax.vjp(layer, *arrays)
        return y, *pull(y)

    got = xlaops.replicate(functools.partial(with_gradients, sparse), 4)(x, matrices)
    expected = jax.jit(functools.partial(with_gradients, dense))(x, matrices)
    return [
        float(abs(np.array(row) - whole[replica]).max() / abs(whole).max())
        for result, whole in zip(got, map(np.asarray, expected), strict=True)
        for replica, row in local_rows(result).items()
    ]


def gradient():
    total = xlaops.replicate(xlaops.cross_replica_sum, 4)
    return local_rows(jax.grad(lambda x: total(x).sum())(total(np.ones((4, 1), "float32"))))


def jitted(op):
    ones = xlaops.replicate(lambda: np.ones(4), 4)()
    return local_rows(
        jax.jit(xlaops.replicate(lambda x: xlaops.reduce_scatter(x, reduce_op=op), 4))(ones)
    )


def shifted(by):
    pairs = [(k, (k + by) % 4) for k in range(4)]
    return local_rows(
        xlaops.replicate(lambda x: jax.lax.ppermute(x, "replica", pairs), 4)(np.arange(4))
    )


def outcome(attempt):
    try:
        return attempt()
    except (xlaops.InvalidArgumentError, ConnectionError) as error:
        return [getattr(error, "constraint", type(error).__name__), str(error)]


def disagreements():
    attempts = {
        "large sum": large_sum,
        "first": exchange,
        "dtype": lambda: exchange(dtype=["float32", "int32"][PROCESS]),
        "split": lambda: exchange(split=PROCESS),
        "size": lambda: exchange(size=4 + 4 * PROCESS),
        "replicas": lambda: exchange(replicas=2 + 2 * PROCESS),
        "reduce_op": lambda: reduce_scatter(["Add", "Mean"][PROCESS]),
        "one refuses": lambda: exchange(size=4 - PROCESS),
        "one has too many": lambda: exchange(replicas=4 + 4 * PROCESS),
        "fewer": lambda: exchange(replicas=2),
        "routed": routed_twice,
        "experts": experts,
        "gradient": gradient,
        "jitted": lambda: jitted("Add"),
        "under jit": lambda: jitted(["Min", "Max"][PROCESS]),
        "permutation": lambda: shifted(1 + PROCESS),
        "last": exchange,
    }
    return {name: outcome(attempt) for name, attempt in attempts.items()}


jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_disable_most_optimizations", True)
jax.config.update("jax_cpu_collectives_implementation", "gloo")
jax.distributed.initialize(
    coordinator_address=ADDRESS,
    num_processes=2,
    process_id=PROCESS,
    local_device_ids=[0, 1],
    cluster_detection_method="deactivate",
    coordinator_bind_address=ADDRESS,
)
outcomes = disagreements()
if PROCESS == 0:
    # Process 1 ends below, so this call has no peer.
    outcomes["peer has died"] = outcome(exchange)
print("outcome:", json.dumps(outcomes), flush=True)
# An orderly shutdown would wait for the peer.
os._exit(0)
