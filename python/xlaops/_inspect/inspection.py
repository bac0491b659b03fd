"""`tpu.inspect`: lower a program, have XLA partition it, and report on what each device does."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from jax.sharding import Mesh

from xlaops._check.program import findings_of
from xlaops._inspect import lowering, rules
from xlaops._inspect.estimate import chips, costs, memory, unseen
from xlaops._inspect.estimate.network import Network
from xlaops._inspect.lines import Lines
from xlaops._inspect.partitioner import lowered
from xlaops._inspect.partitioner.partitioning import Partitioned, Partitioner
from xlaops._inspect.report.report import Report


def inspect(
    fn: Any, args: Sequence[Any], mesh: Mesh | None = None, partitioner: Partitioner | None = None
) -> Report:
    """`mesh` is one that the caller has entered. A `partitioner` saves starting one each time."""
    lowering.require_program(fn, args)
    # The child imports JAX while we trace, and partitions while we check.
    with nullcontext(partitioner) if partitioner else Partitioner() as child:
        program = lowering.lower(fn, args, mesh)
        request = lowered.request(program.lowered)
        child.submit(request)
        faults = None if program.jaxpr is None else findings_of(program.jaxpr)
        speeds = chips.SPEEDS.get(program.topology.chip.name)
        partitioned = child.result(request.devices, speeds)
    return _report(program, partitioned, faults)


def _report(program: lowering.Program, partitioned: Partitioned, faults: Any) -> Report:
    summary, topology = partitioned.summary, program.topology
    places = [each.place for each in summary.work] + [each.place for each in summary.transfers]
    lines = Lines(summary.frames, {frame for frame, _ in places})
    network = Network(program.mesh, topology)
    collectives = costs.collectives(summary, lines, network)
    by_line = costs.by_line(summary, lines, collectives, is_timed=bool(network.speeds))
    compute = sum(each.compute_seconds or 0.0 for each in by_line)
    traffic = sum(each.traffic_seconds or 0.0 for each in by_line)
    needed = memory.needed(summary, topology.chip.bytes_limit)
    report = Report(
        topology=str(topology),
        num_replicas=program.mesh.size,
        collectives=tuple(collectives),
        memory=needed,
        hlo=partitioned.text,
        mesh=dict(program.mesh.shape),
        slices=topology.slices,
        fits=memory.fits(needed),
        buffers=memory.buffers(summary, lines),
        flops=sum(each.flops for each in by_line),
        seconds=compute + traffic if network.speeds else None,
        compute_seconds=compute if network.speeds else None,
        traffic_seconds=traffic if network.speeds else None,
        costs=by_line,
        timeline=memory.timeline(summary, lines, needed),
        unseen=unseen.of(summary, lines, topology, faults),
    )
    evidence = rules.Evidence(report, summary, lines, lowered.parameters(program.lowered))
    return replace(report, findings=(*(faults or ()), *rules.waste(evidence)))
