"""Prices each step of a partitioned program on a slice, and schedules them."""

from jax.sharding import Mesh

from xlaops._inspect.estimate import chips, compute, mosaic, schedule
from xlaops._inspect.estimate.network import Network, Route
from xlaops._inspect.estimate.schedule import CORES, Slot, Task
from xlaops._inspect.partitioner.summary import Step, Summary
from xlaops._program.topologies import Topology

_HOST_LINKS = {kind: frozenset({kind}) for kind in ("to-host", "to-device")}


class Timing:
    """What the estimate of time reads. Reading the kernels and the routes is its dear part."""

    def __init__(self, summary: Summary, mesh: Mesh, topology: Topology) -> None:
        self.summary, self.chip = summary, topology.chip
        self.speeds = chips.SPEEDS[topology.chip.name]
        network = Network(mesh, topology)
        #: One for each of `summary.groups`, and one for each of `summary.kernels`.
        self.routes = [Route(network, rows) for rows in summary.groups]
        self.kernels = [mosaic.count(kernel) for kernel in summary.kernels]

    def slots(self) -> list[Slot]:
        regions = self.summary.regions
        return schedule.of(regions, [list(map(self._task, each.steps)) for each in regions])

    def _task(self, step: Step) -> Task:
        fitted = chips.FITTED
        if step.kind == "collective":
            transfer = self.summary.transfers[step.call]
            route = self.routes[transfer.groups]
            time = route.time(transfer.kind, transfer.moved_bytes)
            cost = fitted.sum_cost if "reduce" in transfer.kind else fitted.gather_cost
            unhidden = (time.within_slices * cost + time.between_slices * fitted.slices_cost) / (
                sum(time) or 1
            )
            return Task(route.lanes, sum(time), 0, unhidden, transfer.kind in fitted.pipelined)
        if step.kind in _HOST_LINKS:
            seconds = step.bytes / self.speeds.host_bytes
            return Task(_HOST_LINKS[step.kind], seconds, is_pipelined=step.kind in fitted.pipelined)
        if step.kind == "kernel":
            kernel, counts = self.summary.kernels[step.call], self.kernels[step.call]
            flops, seconds = compute.of_kernel(step, kernel, counts, self.chip)
        else:
            flops, seconds = compute.of_fusion(step, self.speeds)
        return Task(CORES, seconds, flops)
