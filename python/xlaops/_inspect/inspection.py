"""`tpu.inspect`: lower a program, have XLA partition it, and report on what each device does."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from jax.sharding import Mesh

from xlaops._check.check import findings_of_step
from xlaops._diagnostics import bugs
from xlaops._diagnostics.findings import Findings
from xlaops._inspect import kept, layers, lowering, rules
from xlaops._inspect.estimate import costs, memory, unseen
from xlaops._inspect.estimate.timing import Timing
from xlaops._inspect.lines import Lines
from xlaops._inspect.partitioner import lowered
from xlaops._inspect.partitioner.partitioning import Partitioned, Partitioner
from xlaops._inspect.report.report import Report, with_findings
from xlaops._inspect.rules import does_not_fit


def inspect(
    fn: Any, args: Sequence[Any], mesh: Mesh | None = None, partitioner: Partitioner | None = None
) -> Report:
    """`mesh` is one that the caller has entered. A `partitioner` saves starting one each time."""
    lowering.require_program(fn, args)
    # The child imports JAX while we trace, and partitions while we check.
    with nullcontext(partitioner) if partitioner else Partitioner() as child:
        program = lowering.lower(fn, args, mesh)
        request = lowered.request(program.lowered, program.step.jaxpr if program.step else None)
        child.submit(request)
        with bugs.blamed_on_xlaops():
            faults = findings_of_step(program.step) if program.step else None
        partitioned = child.result(request.devices)
    with bugs.blamed_on_xlaops():
        return _report(program, partitioned, faults)


def _report(program: lowering.Program, partitioned: Partitioned, faults: Findings | None) -> Report:
    summary, topology = partitioned.summary, program.topology
    if program.names:
        names = lowered.argument_names(program.lowered, program.names)
        pairs = zip(summary.arguments, names, strict=True)
        summary = summary._replace(arguments=[old._replace(name=name) for old, name in pairs])
    lines = Lines(summary, program.step)
    timing = Timing(summary, program.mesh, topology)
    slots = timing.slots()
    collectives = costs.collectives(timing, lines)
    by_line = costs.by_line(slots, lines, collectives)
    compute = sum((cost.compute_seconds for cost in by_line), 0.0)
    traffic = sum((cost.traffic_seconds for cost in by_line), 0.0)
    hidden = sum((cost.hidden_seconds for cost in by_line), 0.0)
    seconds = compute + traffic - hidden
    tree = layers.Tree(summary, slots, lines, topology.chip.bytes_limit)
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
        buffers=memory.buffers(summary, lines, topology.chip.bytes_limit),
        flops=sum(cost.flops for cost in by_line),
        seconds=seconds,
        compute_seconds=compute,
        traffic_seconds=traffic,
        costs=by_line,
        timeline=memory.timeline(summary, lines, needed),
        unseen=unseen.of(timing, lines, faults),
        hidden_seconds=hidden,
        utilization=costs.utilization(slots, timing, seconds),
        kernels=costs.kernels(slots, timing, lines),
        schedule=costs.spans(slots, timing, lines, tree.names),
        layers=tree.layers,
        product_flops=costs.product_flops(slots),
    )
    evidence = rules.Evidence(report, summary, lines, timing, slots, program)
    checked = () if faults is None else (*faults, *faults.accepted)
    waste = rules.waste(evidence)
    report = kept.with_unused_arguments(report, program.unused)
    return with_findings(report, *checked, *waste, *does_not_fit.of_kept_arrays(report))
