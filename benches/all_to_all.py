"""The host kernels, beside their peers and a straight copy."""

import functools
import os
import statistics
import timeit
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xlaops import host

from .racing import IS_SMALL, Run, ratio, scaled, speed_against, titled


class Workload(NamedTuple):
    #: The first dimension is the replicas'.
    shape: tuple[int, ...]
    dtype: str
    split: int
    concat: int


WORKLOADS = {
    "runs of 256 KiB": Workload((8, 64, scaled(64), 2048), "uint16", 0, 1),
    "runs of 1 KiB": Workload((8, scaled(2048), 32, 128), "uint16", 1, 0),
    "runs of 64 B": Workload((32, scaled(2048), 512), "float32", 1, 0),
    "runs of 16 B": Workload((16, scaled(524288), 16), "uint8", 0, 1),
    "single floats": Workload((8, scaled(524288), 8, 1), "float32", 1, 2),
    "single bytes": Workload((16, scaled(524288), 16), "uint8", 1, 0),
    "runs of 6 B": Workload((4, scaled(5_592_320), 3), "uint16", 0, 1),
    "3 replicas, bytes": Workload((3, scaled(14_000_001), 3), "uint8", 1, 0),
    "1024 replicas": Workload((1024, scaled(33), 1024), "float32", 1, 0),
    "512 KiB in all": Workload((8, 64, 256), "float32", 1, 0),
    "1 KiB in all": Workload((4, 8, 8), "float32", 1, 0),
}
NAMES = ["single floats"] if IS_SMALL else list(WORKLOADS)


def plain_copies(source: NDArray[Any], target: NDArray[Any]) -> list[Run]:
    """On one thread, and on all."""
    threads, flat = os.cpu_count() or 1, (target.reshape(-1), source.reshape(-1))
    pool, parts = ThreadPoolExecutor(threads), [np.array_split(x, threads) for x in flat]
    return [lambda: np.copyto(*flat), lambda: list(pool.map(np.copyto, *parts))]


def straight_copies(source: NDArray[Any], target: NDArray[Any]) -> list[Run]:
    """The fastest of these is the limit. The engine's own writes a large result past the cache."""
    flat = source.reshape(-1), target.reshape(-1)
    return [*plain_copies(source, target), lambda: host.transpose(flat[0], out=flat[1])]


COPIES = {"plain copy": plain_copies, "copy limit": straight_copies}


class Contenders:
    """Each method gives a run that fills `out`, or that makes a new array."""

    def __init__(self, workload: Workload) -> None:
        (count, *shape), split, concat = workload.shape, workload.split, workload.concat
        self.x = np.ones(workload.shape, workload.dtype)
        self.shuffle = functools.partial(
            host.all_to_all, self.x, split_dimension=split, concat_dimension=concat
        )
        self.blocks = (count, *shape[:split], count, shape[split] // count, *shape[split + 1 :])
        self.order = [d for d in range(1, len(self.blocks)) if d != split + 1]
        self.order = [split + 1, *self.order[:concat], 0, *self.order[concat:]]
        self.view = self.x.reshape(self.blocks).transpose(self.order)

    @functools.cached_property
    def out(self) -> NDArray[Any]:
        return self.shuffle()

    def xlaops(self, is_new: bool) -> Run:
        return self.shuffle if is_new else functools.partial(self.shuffle, out=self.out)

    def numpy(self, is_new: bool) -> Run:
        if is_new:
            return self.view.copy
        return functools.partial(np.copyto, self.out.reshape(self.view.shape), self.view)

    def torch(self, is_new: bool) -> Run | None:
        if not find_spec("torch"):
            return None
        import torch

        source = torch.from_numpy(self.view)
        if is_new:
            return functools.partial(source.contiguous)
        return functools.partial(torch.from_numpy(self.out.reshape(self.view.shape)).copy_, source)

    def xla(self, is_new: bool) -> Run | None:
        if not is_new:
            return None
        import jax

        resident = jax.device_put(self.x)
        transpose = jax.jit(lambda x: x.reshape(self.blocks).transpose(self.order))
        return lambda: transpose(resident).block_until_ready()


class AllToAll:
    params = (NAMES, ["new", "out"])
    param_names = ("workload", "result")
    rounds, repeat = 1, 9

    def setup(self, workload: str, result: str) -> None:
        self.run = Contenders(WORKLOADS[workload]).xlaops(result == "new")
        self.run()

    @titled("All-to-all: time of one call")
    def time_shuffle(self, *_: str) -> None:
        self.run()

    @titled("All-to-all: peak memory of the process")
    def peakmem_shuffle(self, *_: str) -> None:
        self.run()


class AllToAllRatios:
    params = (["best peer, new", "best peer, out", *COPIES], NAMES)
    param_names = ("against", "workload")

    @titled("All-to-all: time against a peer")
    @ratio
    def track_time(self, against: str, workload: str) -> float:
        race, is_new = Contenders(WORKLOADS[workload]), against.endswith("new")
        if against in COPIES:
            peers = COPIES[against](race.x, race.out)
        else:
            peers = list(filter(None, (race.numpy(is_new), race.torch(is_new), race.xla(is_new))))
        calls = min(max(scaled(64 << 20) // race.x.nbytes, 1), 2000)
        return 1 / speed_against(peers, race.xlaops(is_new), calls)


class AllToAllFirstCall:
    @titled("All-to-all: time of a first call of 128 MiB", unit="seconds")
    def track_time(self) -> float:
        """Every result is held, so that no call can reuse the memory of another."""
        shuffle, held = Contenders(WORKLOADS["runs of 1 KiB"]).shuffle, []
        return statistics.median(timeit.repeat(lambda: held.append(shuffle()), number=1, repeat=7))


class Scaling:
    timeout = 300

    @titled("All-to-all: time per byte at ten times the size")
    @ratio
    def track_time_per_byte_at_ten_times_the_size(self) -> float:
        small, large = (
            Contenders(Workload((8, scaled(rows), 32, 128), "uint16", 1, 0))
            for rows in (2048, 20480)
        )
        return 1 / speed_against([small.xlaops(False)], large.xlaops(False)) / 10


class Ragged:
    """128 MiB in rows of 4 KiB, routed at random."""

    params = (8, 64)
    param_names = ("replicas",)

    def setup(self, replicas: int) -> None:
        rows = scaled(32768) // replicas
        # Each column of offers is a rotation of the first, so every replica is exactly filled.
        first = np.random.default_rng(0).multinomial(rows, np.full(replicas, 1 / replicas))
        sizes = np.stack([np.roll(first, k) for k in range(replicas)])
        vectors = sizes.cumsum(1) - sizes, sizes, sizes.cumsum(0) - sizes, sizes.T
        operand, output = (np.ones((replicas, rows, 1024), "float32") for _ in range(2))
        self.run: Run = lambda: host.ragged_all_to_all(operand, output, *vectors, out=output)
        self.copies = plain_copies(operand, output)

    @titled("Ragged all-to-all: time of 128 MiB")
    def time_ragged(self, replicas: int) -> None:
        self.run()

    @titled("Ragged all-to-all: time against a plain copy")
    @ratio
    def track_time_against_a_plain_copy(self, replicas: int) -> float:
        return 1 / speed_against(self.copies, self.run)
