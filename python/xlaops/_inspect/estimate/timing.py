"""Prices each step of a partitioned program on a slice, and schedules them."""

import math
import re

from jax.sharding import Mesh

from xlaops._inspect.estimate import chips, compute, memory, mosaic, schedule
from xlaops._inspect.estimate.network import BETWEEN_SLICES, Network, Route
from xlaops._inspect.estimate.schedule import CORES, Slot, Task
from xlaops._inspect.partitioner.summary import Step, Summary
from xlaops._program.topologies import Topology


class Timing:
    """A program on a slice, with its routes and kernels read once."""

    def __init__(self, summary: Summary, mesh: Mesh, topology: Topology) -> None:
        self.summary, self.topology = summary, topology
        self.speeds = chips.SPEEDS[topology.chip.name]
        network = Network(mesh, topology)
        #: One for each of `summary.groups`, and one for each of `summary.kernels`.
        self.routes = [Route(network, rows) for rows in summary.groups]
        self.kernels = [mosaic.count(kernel) for kernel in summary.kernels]
        #: By the rows of a ragged exchange's result, the share that is filled if routing is even.
        self._filled = {
            int(re.findall(r"\[(\d+)", sent.shape)[0]): sent.moved_bytes / sent.bytes
            for sent in summary.transfers
            if sent.kind == "ragged-all-to-all" and sent.moved_bytes < sent.bytes
        }
        needed = memory.needed(summary, topology.chip.bytes_limit)
        #: The share of the memory's margin that the device lacks.
        self._fullness = min(needed.excess / (needed.margin or 1), 1.0)

    def slots(self) -> list[Slot]:
        regions = self.summary.regions
        slots = schedule.of(regions, [list(map(self._task, region.steps)) for region in regions])
        crossing = [slot for slot in slots if BETWEEN_SLICES in slot.task.lanes]
        return [*slots, self._wait_for_slices(slots, crossing[-1].step)] if crossing else slots

    def filled_share(self, step: Step) -> float:
        """Returns the share of a kernel's work that its data leaves, if routing is even.

        Dropless experts get a buffer for the worst case, whose unused rows a kernel skips.
        """
        if not self.kernels[step.call].depends_on_data:
            return 1.0
        arrays = self.summary.kernels[step.call].arrays
        return min(self._filled.get(array.sizes[0], 1.0) for array in arrays if array.sizes)

    def _wait_for_slices(self, slots: list[Slot], last: Step) -> Slot:
        """Slices drift apart while they compute, and the last collective between them waits."""
        computing = sum(slot.seconds for slot in slots if not slot.is_transfer)
        wait = computing * chips.FITTED_TIMES.wait_for_slices * math.log2(self.topology.slices)
        step = last._replace(kind="wait", name="wait for the slowest slice")
        return Slot(step, Task(frozenset({BETWEEN_SLICES}), wait), 1, schedule.length(slots), 0.0)

    def _task(self, step: Step) -> Task:
        fitted, chip = chips.FITTED_TIMES, self.topology.chip
        if step.kind == "collective":
            transfer = self.summary.transfers[step.call]
            route = self.routes[transfer.groups]
            seconds = sum(route.time(transfer.kind, transfer.moved_bytes))
            unhidden = fitted.sum_unhidden if "reduce" in transfer.kind else fitted.move_unhidden
            unhidden = fitted.offloaded_unhidden if chip.name == "tpu7x" else unhidden
            return Task(route.lanes, seconds, hidable=self._hidable(1 - unhidden))
        if step.kind in ("to-host", "to-device"):
            lanes, seconds = frozenset({step.kind}), step.bytes / self.speeds.host_bytes
            return Task(lanes, seconds, hidable=self._hidable(1), is_pipelined=True)
        if step.kind == "kernel":
            kernel, counts = self.summary.kernels[step.call], self.kernels[step.call]
            flops, seconds = compute.of_kernel(step, kernel, counts, chip)
            share = self.filled_share(step)
            flops, seconds = round(flops * share), seconds * share
        else:
            flops, seconds = compute.of_fusion(step, chip)
        return Task(CORES, seconds, flops)

    def _hidable(self, share: float) -> float:
        return share * (1 - chips.FITTED_TIMES.lost_when_full * self._fullness)
