"""One of two processes: `two_processes.py ID PORT SCENARIO`. It prints what happened as JSON."""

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


def routed_twice():
    def step(rows):
        return xlaops.dispatch(rows, rows % 4, capacity=2)[0] + 1

    run = xlaops.replicate(step, 4)
    return local_rows(run(run(np.arange(8).reshape(4, 2))))


def gradient():
    total = xlaops.replicate(xlaops.cross_replica_sum, 4)
    return local_rows(jax.grad(lambda x: total(x).sum())(total(np.ones((4, 1), "float32"))))


def jitted(op):
    ones = xlaops.replicate(lambda: np.ones(4), 4)()
    return local_rows(
        jax.jit(xlaops.replicate(lambda x: xlaops.reduce_scatter(x, reduce_op=op), 4))(ones)
    )


def outcome(attempt):
    try:
        return attempt()
    except (xlaops.InvalidArgumentError, ConnectionError) as error:
        return [getattr(error, "constraint", type(error).__name__), str(error)]


def disagreements():
    attempts = {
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
        "gradient": gradient,
        "jitted": lambda: jitted("Add"),
        "under jit": lambda: jitted(["Min", "Max"][PROCESS]),
        "last": exchange,
    }
    return {name: outcome(attempt) for name, attempt in attempts.items()}


def death():
    exchange()
    if PROCESS == 1:
        os._exit(0)
    return outcome(exchange)


jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_cpu_collectives_implementation", "gloo")
jax.distributed.initialize(
    coordinator_address=ADDRESS,
    num_processes=2,
    process_id=PROCESS,
    local_device_ids=[0, 1],
    cluster_detection_method="deactivate",
    coordinator_bind_address=ADDRESS,
)
print("outcome:", json.dumps(globals()[sys.argv[3]]()), flush=True)
if sys.argv[3] == "death":
    # An orderly shutdown would wait for the peer.
    os._exit(0)
