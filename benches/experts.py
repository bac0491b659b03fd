"""An expert layer with `xlaops.moe`, beside one written by hand and a dense one.

`python -m benches.experts` prints the figures of `docs/moe.md`. Those of TPUs need libtpu.
"""

import functools
import itertools
import timeit
from importlib.util import find_spec
from typing import Any

from .racing import IS_SMALL, ratio, speed_against, titled

TOPOLOGIES = "v5e:4x4", "v5p:2x2x4", "v6e:4x4"
WIRES = "bfloat16", "float8_e4m3fn"
DEVICES = 4, 16, 64


def for_tpu(topology: str, wire: str) -> list[tuple[int, int]]:
    """The temporaries and the exchanges with xlaops, and by hand."""
    from .models.expert_layers import by_hand, compiled_for_tpu, with_xlaops

    return [compiled_for_tpu(layer, topology, wire) for layer in (with_xlaops, by_hand)]


def kept(**options: Any) -> int:
    from .models.expert_layers import kept_for_backward, with_xlaops

    return kept_for_backward(functools.partial(with_xlaops, **options), "bfloat16")


class Deduplicated:
    """With `deduplicate` over without, for k = 8 on 16 devices."""

    @titled("Expert layer: rows sent with deduplicate", unit="of those without")
    def track_rows_sent(self) -> float:
        from .models.expert_layers import rows_sent

        plain, once = rows_sent(16, 8)[1]
        return once / plain

    @titled(
        "Expert layer: bytes kept for the backward pass with deduplicate", unit="of those without"
    )
    def track_kept_for_backward(self) -> float:
        return kept(deduplicate=True) / kept()


class OnCpu:
    params = (8, 64)
    param_names = ("experts",)
    timeout = 300

    @titled("Expert layer: time on CPU against a dense layer")
    @ratio
    def track_time_against_dense(self, experts: int) -> float:
        from .models.expert_layers import steps_on_cpu

        subject, peer = steps_on_cpu(experts)
        return 1 / speed_against([peer], subject, rounds=5)


class ForTpu:
    params = (TOPOLOGIES, WIRES)
    param_names = ("topology", "wire")
    timeout = 900

    def setup(self, *_: str) -> None:
        if IS_SMALL or not find_spec("libtpu"):
            raise NotImplementedError("this needs libtpu, and has no small size")

    @titled("Expert layer: temporaries on TPU against a hand-written layer")
    @ratio
    def track_temporaries_against_hand(self, topology: str, wire: str) -> float:
        (subject, _), (peer, _) = for_tpu(topology, wire)
        return subject / peer


def main() -> None:
    from .models import expert_layers as layers

    def row(*cells: object) -> None:
        print("|", " | ".join(map(str, cells)), "|", flush=True)

    def gib(count: int) -> str:
        return f"{count / 2**30:.2f} GiB"

    row("experts", "xlaops", "dense")
    for experts in OnCpu.params:
        times = (timeit.repeat(step, number=1, repeat=6) for step in layers.steps_on_cpu(experts))
        row(experts, *(f"{min(seconds[1:]) * 1000:.0f} ms" for seconds in times))
    row("replicas", "scratch")
    for replicas in (4096, 16384):
        row(replicas, f"{layers.scratch_on_one_device(replicas) / 2**20:.1f} MiB")
    row("wire", "kept by xlaops", "kept by hand")
    for wire in WIRES:
        sizes = (layers.kept_for_backward(f, wire) for f in (layers.with_xlaops, layers.by_hand))
        row(wire, *map(gib, sizes))
    row("k", "routing", "without", *(f"{count} devices" for count in DEVICES))
    for k in 2, 8:
        columns = [layers.rows_sent(count, k) for count in DEVICES]
        for routing, *pairs in zip(("uniform", "4 of 8 groups"), *columns, strict=True):
            row(k, routing, f"{pairs[0][0]:g}", *(f"{once:.2f}" for _, once in pairs))
    row("capacity", "kept without", "with deduplicate", "and a checkpoint")
    for room in 1, 1.25, 1.5, 2:
        plain = kept(room=room)
        sizes = (
            kept(room=room, deduplicate=True, recompute=recompute) for recompute in (False, True)
        )
        row(room, gib(plain), *(f"{gib(size)}, {size / plain:.2f}" for size in sizes))
    if not find_spec("libtpu"):
        print("libtpu is not installed, so the table of TPUs is skipped")
        return
    row("slice", "wire", "xlaops", "by hand")
    for case in itertools.product(TOPOLOGIES, WIRES):
        row(*case, *(f"{gib(size)}, {count} exchanges" for size, count in for_tpu(*case)))


if __name__ == "__main__":
    main()
