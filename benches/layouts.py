"""Transposing and resharding on the host, beside NumPy.

`python -m benches.layouts` prints their tables.
"""

import functools
import math
import tempfile
import tracemalloc
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlaops import host

from .all_to_all import COPIES
from .racing import IS_SMALL, Run, ratio, scaled, speed_against, titled

Arrays = Sequence[NDArray[Any]]

#: A shape, its new order and a dtype.
TRANSPOSES = {
    "a matrix": ((scaled(5800), 5800), (1, 0), "float32"),
    "channels first": ((scaled(256), 420, 420, 3), (0, 3, 1, 2), "uint8"),
    "heads first": ((8, scaled(2048), 32, 128), (0, 2, 1, 3), "uint16"),
    "six axes reversed": ((scaled(32), 14, 15, 14, 13, 28), (5, 4, 3, 2, 1, 0), "float32"),
    "bytes, powers of two": ((scaled(8192), 16384), (1, 0), "uint8"),
    "a matrix of 256 KiB": ((256, 256), (1, 0), "float32"),
}
#: The dimension that 8 shards cut, and the one that 16 do.
RESHARDS = {"rows to rows": (0, 0), "rows to columns": (0, 1), "columns to rows": (1, 0)}


def few(names: Sequence[str]) -> Sequence[str]:
    return names[-1:] if IS_SMALL else names


class Transpose:
    params = (["NumPy", *COPIES], few(list(TRANSPOSES)))
    param_names = ("against", "workload")

    @titled("Transpose: time against a peer")
    @ratio
    def track_time(self, against: str, workload: str) -> float:
        shape, axes, dtype = TRANSPOSES[workload]
        x = np.ones(shape, dtype)
        out = host.transpose(x, axes)
        numpy: Run = functools.partial(np.copyto, out, x.transpose(axes))
        peers = [numpy] if against == "NumPy" else COPIES[against](x, out)
        calls = max(scaled(64 << 20) // x.nbytes, 1)
        return 1 / speed_against(peers, lambda: host.transpose(x, axes, out=out), calls)


def by_slicing(shards: Arrays, old: int, new: int, out: Arrays | NDArray[Any]) -> None:
    """NumPy at its best: each piece goes straight to its place."""
    parts = len(out) // len(shards)
    for number, shard in enumerate(shards):
        if old == new:
            for target, piece in zip(
                out[number * parts :], np.split(shard, parts, new), strict=False
            ):
                target[...] = piece
        else:
            for target, piece in zip(out, np.split(shard, len(out), new), strict=True):
                np.split(target, len(shards), old)[number][...] = piece


def peak_mib(run: Run) -> float:
    """Of what NumPy allocates. The pages of a mapped file are the kernel's to evict."""
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


class Reshard:
    """1 GiB of float32 from 8 shards to 16."""

    params = (few(list(RESHARDS)), ["new", "out", "files"])
    param_names = ("workload", "result")
    timeout = 300

    def setup(self, workload: str, result: str) -> None:
        from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

        def array(shape: tuple[int, ...]) -> NDArray[Any]:
            if result != "files":
                return np.ones(shape, "float32")
            with tempfile.TemporaryFile() as file:
                np.ones(math.prod(shape), "float32").tofile(file)
                return np.memmap(file, "float32", "r+", shape=shape)

        whole, (old, new) = (scaled(16384), scaled(16384)), RESHARDS[workload]
        source, target = (
            NamedSharding(AbstractMesh((count,), ("i",)), PartitionSpec(*[None] * cut, "i"))
            for count, cut in ((8, old), (16, new))
        )
        shards, shape = (
            [array(source.shard_shape(whole)) for _ in range(8)],
            target.shard_shape(whole),
        )
        out = None if result == "new" else [array(shape) for _ in range(16)]
        self.xlaops: Run = lambda: host.reshard(shards, source, target, out=out)
        self.slicing: Run = lambda: by_slicing(
            shards, old, new, out or np.empty((16, *shape), "float32")
        )

    @titled("Reshard: time against NumPy slicing")
    @ratio
    def track_time_against_slicing(self, *_: str) -> float:
        return 1 / speed_against([self.slicing], self.xlaops, rounds=5)

    @titled("Reshard: peak allocation", unit="MiB")
    def track_peak_memory(self, *_: str) -> float:
        return peak_mib(self.xlaops)


class ManyShards:
    """256 MiB of float32 from rows to columns, into `out`."""

    params = ("stacked", "lists")
    param_names = ("shards",)

    def reshard(self, count: int, shards: str) -> Run:
        from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

        mesh, side = AbstractMesh((count,), ("i",)), scaled(8192)
        rows, columns = (NamedSharding(mesh, PartitionSpec(*s)) for s in (["i"], [None, "i"]))
        old, new = (
            np.ones((count, *sharding.shard_shape((side, side))), "float32")
            for sharding in (rows, columns)
        )
        given, out = (old, new) if shards == "stacked" else (list(old), list(new))
        return lambda: host.reshard(given, rows, columns, out=out)

    @titled("Reshard: time among 4,096 shards against 128")
    @ratio
    def track_time_of_4096_over_128(self, shards: str) -> float:
        coarse, fine = (self.reshard(scaled(count), shards) for count in (128, 4096))
        return 1 / speed_against([coarse], fine, rounds=5)


def main() -> None:
    peers, workloads = Transpose.params
    print(f"| workload | {' | '.join(peers)} |\n|{' --- |' * (len(peers) + 1)}")
    for workload in workloads:
        speeds = (1 / Transpose().track_time(peer, workload) for peer in peers)
        print(f"| {workload} | {' | '.join(f'{speed:.2f}' for speed in speeds)} |", flush=True)
    for shards in ManyShards.params:
        times = ManyShards().track_time_of_4096_over_128(shards)
        print(f"\n4,096 shards, {shards}, take {times:.1f} times as long as 128")

    workloads, results = Reshard.params
    print("\n| workload | result | speed over slicing | peak MiB | slicing's peak MiB |")
    print("| --- " * 5 + "|")
    for workload in workloads:
        for result in results:
            benchmark = Reshard()
            benchmark.setup(workload, result)
            speed = 1 / benchmark.track_time_against_slicing()
            peaks = " | ".join(
                f"{peak_mib(run):.2f}" for run in (benchmark.xlaops, benchmark.slicing)
            )
            print(f"| {workload} | {result} | {speed:.2f} | {peaks} |", flush=True)


if __name__ == "__main__":
    main()
